//go:build !noasm

#include "textflag.h"
#include "go_asm.h"
#include "kernels_amd64.h"
#include "dequantize_amd64.h"

// toTopBytes shuffles each of 16 bytes to the top of a word, and zeros to the rest.
#define TO_TOP(n) DATA ·toTopBytes+(4*n)(SB)/4, $(n<<24|0x808080)
TO_TOP(0); TO_TOP(1); TO_TOP(2); TO_TOP(3); TO_TOP(4); TO_TOP(5); TO_TOP(6); TO_TOP(7)
TO_TOP(8); TO_TOP(9); TO_TOP(10); TO_TOP(11); TO_TOP(12); TO_TOP(13); TO_TOP(14); TO_TOP(15)
GLOBL ·toTopBytes(SB), RODATA|NOPTR, $64

// topByteUnit is 2^-24, eight times.
#define UNITS(n) DATA ·topByteUnit+(8*n)(SB)/8, $0x3380000033800000
UNITS(0); UNITS(1); UNITS(2); UNITS(3)
GLOBL ·topByteUnit(SB), RODATA|NOPTR, $32

// EXTENDED writes eight codes for any scale in Y2, even one too small for what BLOCK_SCALE does.
#define EXTENDED(codes, FINISH, out) \
	VPMOVSXBD codes, Y0; \
	EIGHT(FINISH, out)

// func expandGroupsAVX2(dst []byte, groups []group)
TEXT ·expandGroupsAVX2(SB), NOSPLIT, $0-48
	MOVQ  dst_base+0(FP), DI
	MOVQ  groups_base+24(FP), SI
	MOVQ  groups_len+32(FP), DX
	IMULQ $group__size, DX
	ADDQ  SI, DX
	JMP   test

loop:
	VBROADCASTSS group_scale(SI), Y2
	VBROADCASTSS group_bias(SI), Y3
	EXTENDED(group_codes(SI), LESS_BIAS, 0)
	EXTENDED((group_codes+8)(SI), LESS_BIAS, 32)
	PREFETCHT0 AHEAD(DI)
	NEXT(group__size, 64)
	RET

// func dequantizeQ8_0AVX2(dst, src []byte)
TEXT ·dequantizeQ8_0AVX2(SB), NOSPLIT, $0-48
	LOOP
	BLOCK_SCALE((SI))
	PREFETCHT0 AHEAD(SI)
	GROUP(2(SI), 0, AS_IS)
	GROUP(18(SI), 1, AS_IS)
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
	COUNTS($0x0303020201010000, Y11);     \
	SPLAT($0x01010101, Y12);              \
	VPMULLD      Y12, Y11, Y11;           \
	VPSLLD       $4, Y12, Y12;            \
	MOVQ         $0x8040201008040201, AX; \
	VMOVQ        AX, X0;                  \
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
	BLOCK_SCALE((SI))
	NIBBLES(2(SI))
	VPSUBB Y10, Y1, Y1
	RUN(0, AS_IS)
	NEXT(18, 128)
	RET

// func dequantizeQ4_1AVX2(dst, src []byte)
TEXT ·dequantizeQ4_1AVX2(SB), NOSPLIT, $32-48
	SET_UP_NIBBLES
	LOOP
	BLOCK_SCALE((SI))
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
	BLOCK_SCALE((SI))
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
	BLOCK_SCALE((SI))
	HALF(2(SI), Y3)
	NIBBLES(8(SI))
	FIFTH_BITS(4(SI))
	RUN(0, PLUS_MINIMUM)
	NEXT(24, 128)
	RET

// LEVELS loads into Y1 the levels, of those in Y13, that the nibbles at an address choose.
#define LEVELS(address) \
	NIBBLES(address); \
	VPSHUFB Y1, Y13, Y1

// func dequantizeIQ4NLAVX2(dst, src []byte)
TEXT ·dequantizeIQ4NLAVX2(SB), NOSPLIT, $32-48
	SET_UP_NIBBLES
	VBROADCASTI128 ·iq4Levels(SB), Y13
	LOOP
	BLOCK_SCALE((SI))
	LEVELS(2(SI))
	RUN(0, AS_IS)
	NEXT(18, 128)
	RET

#define SET_UP_FP4(scales) \
	SET_UP_NIBBLES;                     \
	VBROADCASTI128 ·fp4Levels(SB), Y13; \
	LEAQ           scales, BX

// FP4_GROUP writes group n from two halves in the frame, with the scale that the byte at an address chooses.
#define FP4_GROUP(address, first, second, n) \
	MOVBLZX      address, AX;         \
	VBROADCASTSS (BX)(AX*4), Y2;      \
	PREFETCHT0   (AHEAD+64*n)(DI);    \
	EXTENDED(first(SP), AS_IS, 64*n); \
	EXTENDED(second(SP), AS_IS, 64*n+32)

// func dequantizeMXFP4AVX2(dst, src []byte)
TEXT ·dequantizeMXFP4AVX2(SB), NOSPLIT, $32-48
	SET_UP_FP4(·mxfp4Scales(SB))
	LOOP
	LEVELS(1(SI))
	VMOVDQU Y1, (SP)
	FP4_GROUP((SI), 0, 8, 0)
	FP4_GROUP((SI), 16, 24, 1)
	NEXT(17, 128)
	RET

// func dequantizeNVFP4AVX2(dst, src []byte)
TEXT ·dequantizeNVFP4AVX2(SB), NOSPLIT, $64-48
	SET_UP_FP4(·nvfp4Scales(SB))
	LOOP
	LEVELS(4(SI))
	VMOVDQU Y1, (SP)
	LEVELS(20(SI))
	VMOVDQU Y1, 32(SP)
	FP4_GROUP((SI), 0, 16, 0)
	FP4_GROUP(1(SI), 8, 24, 1)
	FP4_GROUP(2(SI), 32, 48, 2)
	FP4_GROUP(3(SI), 40, 56, 3)
	NEXT(36, 256)
	RET

#define IQ4XS_RUN(n) \
	VBROADCASTSS (SCALES+4*n)(SP), Y2; \
	LEVELS((8+16*n)(SI));              \
	RUN(n, AS_IS)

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
	BLOCK_SCALE((SI))
	FACTORS(Y4, Y2, SCALES)
	IQ4XS_RUN(0); IQ4XS_RUN(1); IQ4XS_RUN(2); IQ4XS_RUN(3)
	IQ4XS_RUN(4); IQ4XS_RUN(5); IQ4XS_RUN(6); IQ4XS_RUN(7)
	NEXT(136, 1024)
	RET
