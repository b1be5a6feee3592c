//go:build !noasm

#include "textflag.h"
#include "go_asm.h"

// APPLY is the body of a kernel of Op.Apply. CX counts what is left of a run, and DX of x.
// Runs of one element have a loop of their own, which leaves its tail to the other.
#define APPLY(packed, scalar) \
	MOVQ x_base+0(FP), DI;         \
	MOVQ x_len+8(FP), DX;          \
	MOVQ operands_base+24(FP), SI; \
	MOVQ run+48(FP), BX;           \
	CMPQ BX, $1;                   \
	JNE  nextRun;                  \
pairs:                             \
	CMPQ DX, $8;                   \
	JB   nextRun;                  \
	VMOVUPS (DI), Y0;              \
	packed  (SI), Y0, Y0;          \
	VMOVUPS Y0, (DI);              \
	ADDQ $32, SI;                  \
	ADDQ $32, DI;                  \
	SUBQ $8, DX;                   \
	JMP  pairs;                    \
	PCALIGN $32;                   \
vectors:                           \
	VMOVUPS (DI), Y0;              \
	VMOVUPS 32(DI), Y2;            \
	packed  Y1, Y0, Y0;            \
	packed  Y1, Y2, Y2;            \
	VMOVUPS Y0, (DI);              \
	VMOVUPS Y2, 32(DI);            \
	ADDQ $64, DI;                  \
testVectors:                       \
	SUBQ $16, CX;                  \
	JAE  vectors;                  \
	ADDQ $16, CX;                  \
	JNZ  singles;                  \
nextRun:                           \
	MOVQ    BX, CX;                \
	CMPQ    CX, DX;                \
	CMOVQHI DX, CX;                \
	TESTQ   CX, CX;                \
	JZ      done;                  \
	SUBQ    CX, DX;                \
	VBROADCASTSS (SI), Y1;         \
	ADDQ $4, SI;                   \
	JMP  testVectors;              \
singles:                           \
	VMOVSS (DI), X0;               \
	scalar X1, X0, X0;             \
	VMOVSS X0, (DI);               \
	ADDQ $4, DI;                   \
	DECQ CX;                       \
	JNZ  singles;                  \
	JMP  nextRun;                  \
done:                              \
	VZEROUPPER

// func addAVX2(x, operands []float32, run int)
TEXT ·addAVX2(SB), NOSPLIT, $0-56
	APPLY(VADDPS, VADDSS)
	RET

// func subtractAVX2(x, operands []float32, run int)
TEXT ·subtractAVX2(SB), NOSPLIT, $0-56
	APPLY(VSUBPS, VSUBSS)
	RET

// func multiplyAVX2(x, operands []float32, run int)
TEXT ·multiplyAVX2(SB), NOSPLIT, $0-56
	APPLY(VMULPS, VMULSS)
	RET

// func divideAVX2(x, operands []float32, run int)
TEXT ·divideAVX2(SB), NOSPLIT, $0-56
	APPLY(VDIVPS, VDIVSS)
	RET

// OUTPUT makes DI walk a slice of floats up to DX.
#define OUTPUT(base, length) \
	MOVQ base, DI;   \
	MOVQ length, DX; \
	LEAQ (DI)(DX*4), DX

// WHILE and NEXT enclose a loop that runs until DI gets to DX, perhaps no times.
#define WHILE(loop, test) \
	JMP test;    \
	PCALIGN $32; \
loop:

#define NEXT(bytes, loop, test) \
	ADDQ $(bytes), DI; \
test:                  \
	CMPQ DI, DX;       \
	JB   loop

// CODES puts the next eight codes in Y0.
#define CODES \
	VPBROADCASTQ (SI), Y0;    \
	VPSHUFB      Y10, Y0, Y0; \
	VPSRLVD      Y11, Y0, Y0; \
	VPAND        Y12, Y0, Y0; \
	ADDQ         BX, SI

// func unpackAVX2(dst []float32, src []byte, plan *unpackPlan)
TEXT ·unpackAVX2(SB), NOSPLIT, $0-56
	OUTPUT(dst_base+0(FP), dst_len+8(FP))
	MOVQ         src_base+24(FP), SI
	MOVQ         plan+48(FP), AX
	MOVQ         unpackPlan_step(AX), BX
	VMOVDQU      unpackPlan_bytes(AX), Y10
	VMOVDQU      unpackPlan_shifts(AX), Y11
	VPBROADCASTD unpackPlan_mask(AX), Y12
	CMPB         unpackPlan_lookUp(AX), $0
	JNE          table
	VPBROADCASTD unpackPlan_flip(AX), Y14
	VPBROADCASTD unpackPlan_offset(AX), Y15
	WHILE(integers, testIntegers)
	CODES
	VPXOR        Y14, Y0, Y0
	VPSUBD       Y15, Y0, Y0
	VCVTDQ2PS    Y0, Y0
	VMOVUPS      Y0, (DI)
	NEXT(32, integers, testIntegers)
	VZEROUPPER
	RET

table:
	VMOVUPS unpackPlan_values(AX), Y14
	VMOVUPS unpackPlan_values+32(AX), Y15
	WHILE(values, testValues)
	CODES
	VPERMPS   Y14, Y0, Y1
	VPERMPS   Y15, Y0, Y2
	VPSLLD    $28, Y0, Y0
	VBLENDVPS Y0, Y2, Y1, Y1
	VMOVUPS   Y1, (DI)
	NEXT(32, values, testValues)
	VZEROUPPER
	RET

// func permuteAVX512(dst []float32, table *smallTable, last int, index []byte)
TEXT ·permuteAVX512(SB), NOSPLIT, $0-64
	OUTPUT(dst_base+0(FP), dst_len+8(FP))
	MOVQ         table+24(FP), BX
	MOVQ         last+32(FP), CX
	MOVQ         index_base+40(FP), SI
	VPBROADCASTD CX, Z15
	MOVL         $32, AX
	VPBROADCASTD AX, Z14
	WHILE(loop, test)
	VPMINUD      (SI), Z15, Z0
	VMOVDQA32    Z0, Z1
	XORQ         AX, AX

	// Z1 counts each position down, and a lane of Z0 takes its value in the round that has it.
round:
	VPCMPUD      $1, Z14, Z1, K1
	VMOVUPS      (BX)(AX*4), Z2
	VPERMI2PS    64(BX)(AX*4), Z2, K1, Z0
	VPSUBD       Z14, Z1, Z1
	ADDQ         $32, AX
	CMPQ         AX, CX
	JBE          round
	VMOVUPS      Z0, (DI)
	ADDQ         $64, SI
	NEXT(64, loop, test)
	VZEROUPPER
	RET

// func gatherAVX2(dst, values []float32, index []byte)
TEXT ·gatherAVX2(SB), NOSPLIT, $0-72
	OUTPUT(dst_base+0(FP), dst_len+8(FP))
	MOVQ         values_base+24(FP), BX
	MOVQ         values_len+32(FP), AX
	DECQ         AX
	VMOVD        AX, X0
	VPBROADCASTD X0, Y15
	MOVQ         index_base+48(FP), SI
	WHILE(loop, test)
	VPMINUD      (SI), Y15, Y0
	VPCMPEQD     Y1, Y1, Y1
	VPXOR        Y2, Y2, Y2
	VGATHERDPS   Y1, (BX)(Y0*4), Y2
	VMOVUPS      Y2, (DI)
	ADDQ         $32, SI
	NEXT(32, loop, test)
	VZEROUPPER
	RET

// WEIGH gives four elements of the term at AX, from byte CX+at on, times the weight in Y15.
#define WEIGH(at, y) \
	VCVTPS2PD at(AX)(CX*1), y; \
	VMULPD    Y15, y, y

#define ADD_WEIGHED(at, sum) \
	WEIGH(at, Y4); \
	VADDPD Y4, sum, sum

#define NARROW(y, at) \
	VCVTPD2PSY y, X4; \
	VMOVUPS    X4, at(DI)

// func mixAVX2(dst []float32, terms [][]float32, weights []float64)
TEXT ·mixAVX2(SB), NOSPLIT, $0-72
	OUTPUT(dst_base+0(FP), dst_len+8(FP))
	MOVQ         terms_base+24(FP), R8
	MOVQ         terms_len+32(FP), R9
	MOVQ         weights_base+48(FP), R10
	XORQ         CX, CX
	WHILE(loop, test)
	MOVQ         R8, SI
	MOVQ         (SI), AX
	VBROADCASTSD (R10), Y15
	WEIGH(0, Y0)
	WEIGH(16, Y1)
	WEIGH(32, Y2)
	WEIGH(48, Y3)
	XORQ         BX, BX
	JMP          testTerm

term:
	ADDQ         $24, SI
	MOVQ         (SI), AX
	VBROADCASTSD (R10)(BX*8), Y15
	ADD_WEIGHED(0, Y0)
	ADD_WEIGHED(16, Y1)
	ADD_WEIGHED(32, Y2)
	ADD_WEIGHED(48, Y3)

testTerm:
	INCQ BX
	CMPQ BX, R9
	JB   term
	NARROW(Y0, 0)
	NARROW(Y1, 16)
	NARROW(Y2, 32)
	NARROW(Y3, 48)
	ADDQ $64, CX
	NEXT(64, loop, test)
	VZEROUPPER
	RET

// MIX_HALVES is the body of a kernel of Half.Mix. LOAD puts the sixteen values
// at byte CX of the term at AX in Y2 and Y3, and STORE stores Y0 and Y1 likewise.
#define MIX_HALVES(LOAD, STORE) \
	MOVQ     dst_base+0(FP), DI;      \
	MOVQ     dst_len+8(FP), DX;       \
	MOVQ     terms_base+24(FP), R8;   \
	MOVQ     terms_len+32(FP), R9;    \
	MOVQ     weights_base+48(FP), R10; \
	VPCMPEQD Y14, Y14, Y14;           \
	VPSLLD   $31, Y14, Y14;           \
	XORQ     CX, CX;                  \
	JMP      test;                    \
	PCALIGN  $32;                     \
loop:                                 \
	VMOVAPS Y14, Y0;                  \
	VMOVAPS Y14, Y1;                  \
	MOVQ    R8, SI;                   \
	XORQ    BX, BX;                   \
term:                                 \
	MOVQ         (SI), AX;            \
	VBROADCASTSS (R10)(BX*4), Y15;    \
	LOAD;                             \
	VMULPS Y15, Y2, Y2;               \
	VMULPS Y15, Y3, Y3;               \
	VADDPS Y2, Y0, Y0;                \
	VADDPS Y3, Y1, Y1;                \
	ADDQ   $24, SI;                   \
	INCQ   BX;                        \
	CMPQ   BX, R9;                    \
	JB     term;                      \
	STORE;                            \
	ADDQ   $32, CX;                   \
test:                                 \
	CMPQ CX, DX;                      \
	JB   loop;                        \
	VZEROUPPER

#define LOAD_FLOAT16 \
	VCVTPH2PS (AX)(CX*1), Y2; \
	VCVTPH2PS 16(AX)(CX*1), Y3

#define STORE_FLOAT16 \
	VCVTPS2PH $0, Y0, (DI)(CX*1); \
	VCVTPS2PH $0, Y1, 16(DI)(CX*1)

// func mixFloat16AVX2(dst []byte, terms [][]byte, weights []float32)
TEXT ·mixFloat16AVX2(SB), NOSPLIT, $0-72
	MIX_HALVES(LOAD_FLOAT16, STORE_FLOAT16)
	RET

// The even values of bfloat16 go in one vector and the odd in the other, which takes no shuffle.
#define LOAD_BFLOAT16 \
	VMOVDQU (AX)(CX*1), Y3; \
	VPSLLD  $16, Y3, Y2;    \
	VPAND   Y13, Y3, Y3

#define ROUND_BFLOAT16(y) \
	VPSRLD $16, y, Y2;  \
	VPAND  Y12, Y2, Y2; \
	VPADDD Y11, y, y;   \
	VPADDD Y2, y, y

#define STORE_BFLOAT16 \
	ROUND_BFLOAT16(Y0);         \
	ROUND_BFLOAT16(Y1);         \
	VPSRLD   $16, Y0, Y0;       \
	VPBLENDW $0xaa, Y1, Y0, Y0; \
	VMOVDQU  Y0, (DI)(CX*1)

// func mixBFloat16AVX2(dst []byte, terms [][]byte, weights []float32)
TEXT ·mixBFloat16AVX2(SB), NOSPLIT, $0-72
	VPCMPEQD Y0, Y0, Y0
	VPSLLD   $16, Y0, Y13 // 0xffff0000
	VPSRLD   $31, Y0, Y12 // 1
	VPSRLD   $17, Y0, Y11 // 0x7fff
	MIX_HALVES(LOAD_BFLOAT16, STORE_BFLOAT16)
	RET

// PRODUCTS handles width elements at a time while DX has so many. It does each
// stage for all of its accumulators, which EACH lists.
#define PRODUCTS(width, EACH, CLEAR, ACCUMULATE, STORE, start, term, end) \
start:                             \
	CMPQ DX, $(width);             \
	JB   end;                      \
	EACH(CLEAR);                   \
	MOVQ SI, AX;                   \
	XORQ CX, CX;                   \
term:                              \
	VBROADCASTSS (R8)(CX*4), Y14;  \
	EACH(ACCUMULATE);              \
	ADDQ BX, AX;                   \
	INCQ CX;                       \
	CMPQ CX, R9;                   \
	JB   term;                     \
	EACH(STORE);                   \
	ADDQ $(4*width), SI;           \
	ADDQ $(4*width), DI;           \
	SUBQ $(width), DX;             \
	JMP  start;                    \
end:

#define EIGHT_VECTORS(F) F(0, Y0); F(32, Y1); F(64, Y2); F(96, Y3); F(128, Y4); F(160, Y5); F(192, Y6); F(224, Y7)
#define ONE_VECTOR(F)    F(0, Y0)
#define ONE_FLOAT(F)     F(0, X0)

#define ZERO(at, sum) VXORPS sum, sum, sum

#define ACCUMULATE_VECTOR(at, sum) \
	VMULPS at(AX), Y14, Y13; \
	VADDPS Y13, sum, sum

#define STORE_VECTOR(at, sum) \
	VMULPS  Y15, sum, sum;    \
	VADDPS  at(DI), sum, sum; \
	VMOVUPS sum, at(DI)

#define ACCUMULATE_FLOAT(at, sum) \
	VMULSS at(AX), X14, X13; \
	VADDSS X13, sum, sum

#define STORE_FLOAT(at, sum) \
	VMULSS X15, sum, sum;    \
	VADDSS at(DI), sum, sum; \
	VMOVSS sum, at(DI)

// func addProductAVX2(dst, left, right []float32, stride int, scale float32)
TEXT ·addProductAVX2(SB), NOSPLIT, $0-84
	MOVQ         dst_base+0(FP), DI
	MOVQ         dst_len+8(FP), DX
	MOVQ         left_base+24(FP), R8
	MOVQ         left_len+32(FP), R9
	MOVQ         right_base+48(FP), SI
	MOVQ         stride+72(FP), BX
	SHLQ         $2, BX
	VBROADCASTSS scale+80(FP), Y15
	PRODUCTS(64, EIGHT_VECTORS, ZERO, ACCUMULATE_VECTOR, STORE_VECTOR, wide, wideTerm, wideEnd)
	PRODUCTS(8, ONE_VECTOR, ZERO, ACCUMULATE_VECTOR, STORE_VECTOR, narrow, narrowTerm, narrowEnd)
	PRODUCTS(1, ONE_FLOAT, ZERO, ACCUMULATE_FLOAT, STORE_FLOAT, single, singleTerm, singleEnd)
	VZEROUPPER
	RET
