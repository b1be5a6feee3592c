//go:build !noasm

#include "textflag.h"
#include "go_asm.h"
#include "kernels_amd64.h"
#include "dequantize_amd64.h"

// func expandGroupsAVX2(dst []byte, groups []group)
TEXT ·expandGroupsAVX2(SB), NOSPLIT, $0-48
	MOVQ dst_base+0(FP), DI
	MOVQ groups_base+24(FP), SI
	MOVQ groups_len+32(FP), DX
	IMULQ $group__size, DX
	ADDQ SI, DX
	JMP  test

loop:
	VBROADCASTSS group_scale(SI), Y2
	VBROADCASTSS group_bias(SI), Y3
	EIGHT(group_codes(SI), LESS_BIAS, 0)
	EIGHT((group_codes+8)(SI), LESS_BIAS, 32)
	NEXT(group__size, 64)
	RET

// func dequantizeQ8_0AVX2(dst, src []byte)
TEXT ·dequantizeQ8_0AVX2(SB), NOSPLIT, $0-48
	LOOP
	HALF((SI), Y2)
	EIGHT(2(SI), AS_IS, 0)
	EIGHT(10(SI), AS_IS, 32)
	EIGHT(18(SI), AS_IS, 64)
	EIGHT(26(SI), AS_IS, 96)
	NEXT(34, 128)
	RET

// NIBBLES loads the low and then the high nibbles of 16 bytes into Y1. It keeps its constants in Y14 and Y15.
#define SET_UP_NIBBLES \
	COUNTS($0x0404040400000000, Y14); \
	SPLAT($0x0f0f0f0f, Y15)

#define NIBBLES(address) \
	VBROADCASTI128 address, Y1; \
	VPSRLVD        Y14, Y1, Y1; \
	VPAND          Y15, Y1, Y1

// FIFTH_BITS adds 16 to the codes whose bit is set in a word. It keeps its constants in Y11 to Y13.
#define SET_UP_FIFTH_BITS \
	COUNTS($0x0303020201010000, Y11); \
	SPLAT($0x01010101, Y12);          \
	VPMULLD      Y12, Y11, Y11;       \
	VPSLLD       $4, Y12, Y12;        \
	MOVQ         $0x8040201008040201, AX; \
	VMOVQ        AX, X0;              \
	VPBROADCASTQ X0, Y13

#define FIFTH_BITS(address) \
	VPBROADCASTD address, Y0; \
	VPSHUFB      Y11, Y0, Y0; \
	VPAND        Y13, Y0, Y0; \
	VPCMPEQB     Y13, Y0, Y0; \
	VPAND        Y12, Y0, Y0; \
	VPOR         Y0, Y1, Y1

// func dequantizeQ4_0AVX2(dst, src []byte)
TEXT ·dequantizeQ4_0AVX2(SB), NOSPLIT, $32-48
	SET_UP_NIBBLES
	SPLAT($0x08080808, Y10)
	LOOP
	HALF((SI), Y2)
	NIBBLES(2(SI))
	VPSUBB Y10, Y1, Y1
	RUN(0, AS_IS)
	NEXT(18, 128)
	RET

// func dequantizeQ4_1AVX2(dst, src []byte)
TEXT ·dequantizeQ4_1AVX2(SB), NOSPLIT, $32-48
	SET_UP_NIBBLES
	LOOP
	HALF((SI), Y2)
	HALF(2(SI), Y3)
	NIBBLES(4(SI))
	RUN(0, PLUS_MINIMUM)
	NEXT(20, 128)
	RET

// func dequantizeQ5_0AVX2(dst, src []byte)
TEXT ·dequantizeQ5_0AVX2(SB), NOSPLIT, $32-48
	SET_UP_NIBBLES
	SET_UP_FIFTH_BITS
	LOOP
	HALF((SI), Y2)
	NIBBLES(6(SI))
	FIFTH_BITS(2(SI))
	VPSUBB Y12, Y1, Y1
	RUN(0, AS_IS)
	NEXT(22, 128)
	RET

// func dequantizeQ5_1AVX2(dst, src []byte)
TEXT ·dequantizeQ5_1AVX2(SB), NOSPLIT, $32-48
	SET_UP_NIBBLES
	SET_UP_FIFTH_BITS
	LOOP
	HALF((SI), Y2)
	HALF(2(SI), Y3)
	NIBBLES(8(SI))
	FIFTH_BITS(4(SI))
	RUN(0, PLUS_MINIMUM)
	NEXT(24, 128)
	RET

// LEVELS writes run n from nibbles that choose among the levels in Y13.
#define LEVELS(address, n) \
	NIBBLES(address);    \
	VPSHUFB Y1, Y13, Y1; \
	RUN(n, AS_IS)

// func dequantizeIQ4NLAVX2(dst, src []byte)
TEXT ·dequantizeIQ4NLAVX2(SB), NOSPLIT, $32-48
	SET_UP_NIBBLES
	VBROADCASTI128 ·iq4Levels(SB), Y13
	LOOP
	HALF((SI), Y2)
	LEVELS(2(SI), 0)
	NEXT(18, 128)
	RET

// func dequantizeMXFP4AVX2(dst, src []byte)
TEXT ·dequantizeMXFP4AVX2(SB), NOSPLIT, $32-48
	SET_UP_NIBBLES
	VBROADCASTI128 ·fp4Levels(SB), Y13
	LEAQ           ·mxfp4Scales(SB), BX
	LOOP
	MOVBLZX      (SI), AX
	VBROADCASTSS (BX)(AX*4), Y2
	LEVELS(1(SI), 0)
	NEXT(17, 128)
	RET

#define IQ4XS_RUN(n) \
	VBROADCASTSS (SCALES+4*n)(SP), Y2; \
	LEVELS((8+16*n)(SI), n)

// func dequantizeIQ4XSAVX2(dst, src []byte)
TEXT ·dequantizeIQ4XSAVX2(SB), NOSPLIT, $64-48
	SET_UP_NIBBLES
	VBROADCASTI128 ·iq4Levels(SB), Y13
	COUNTS($0x1c1814100c080400, Y12)
	COUNTS($0x1a18161412100e0c, Y11) // moves the high bits, which follow the float16, to bits 4 and 5
	SPLAT($15, Y10)
	SPLAT($0x30, Y9)
	SPLAT($32, Y8)
	LOOP
	VPBROADCASTD 4(SI), Y4
	VPSRLVD      Y12, Y4, Y4
	VPAND        Y10, Y4, Y4
	VPBROADCASTD (SI), Y5
	VPSRLVD      Y11, Y5, Y5
	VPAND        Y9, Y5, Y5
	VPOR         Y5, Y4, Y4
	VPSUBD       Y8, Y4, Y4
	HALF((SI), Y2)
	FACTORS(Y4, Y2, SCALES)
	IQ4XS_RUN(0); IQ4XS_RUN(1); IQ4XS_RUN(2); IQ4XS_RUN(3)
	IQ4XS_RUN(4); IQ4XS_RUN(5); IQ4XS_RUN(6); IQ4XS_RUN(7)
	NEXT(136, 1024)
	RET
