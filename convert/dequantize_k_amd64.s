//go:build !noasm

#include "textflag.h"
#include "kernels_amd64.h"
#include "dequantize_amd64.h"

// The k-quants, whose blocks are described in unpack_k.go.

// Y12 to Y15 select the low 1, 2 and 4 bits of each byte, and the low 4 bits of each word.
#define SET_UP_MASKS \
	SPLAT($0x01010101, Y12); \
	SPLAT($0x03030303, Y13); \
	SPLAT($0x0f0f0f0f, Y14); \
	SPLAT($15, Y15)

#define BLOCK(EACH_RUN) \
	EACH_RUN(0); EACH_RUN(1); EACH_RUN(2); EACH_RUN(3); \
	EACH_RUN(4); EACH_RUN(5); EACH_RUN(6); EACH_RUN(7)

// The ways to load entry n of the frame's factors.
#define SCALE(n)          VBROADCASTSS (SCALES+4*(n))(SP), Y2
#define SCALE_AND_BIAS(n) SCALE(n); VBROADCASTSS (BIASES+4*(n))(SP), Y3

// TWO_GROUPS is RUN for the types where each group has factors of its own.
#define TWO_GROUPS(n, LOAD, FINISH) \
	VMOVDQU    Y1, (SP);         \
	PREFETCHT0 (AHEAD+32*n)(SI); \
	LOAD(2*n);                   \
	GROUP((SP), 2*n, FINISH);    \
	LOAD(2*n+1);                 \
	GROUP(16(SP), 2*n+1, FINISH)

// CRUMBS loads run n's 2-bit fields of the 64 bytes at an offset.
#define CRUMBS(offset, n, y) \
	VMOVDQU (offset+32*(n/4))(SI), y; \
	FIELD(2*(n&3), Y13, y, y)

// TOP_BITS puts run n's bits of the 32 bytes at an offset into the codes, at a position.
#define TOP_BITS(offset, n, position) \
	VMOVDQU offset(SI), Y0;    \
	FIELD(n, Y12, Y0, Y0);     \
	VPSLLD  $position, Y0, Y0; \
	VPOR    Y0, Y1, Y1

// Q2K_FACTORS stores the factors of eight groups, from group n on.
#define Q2K_FACTORS(n) \
	VPMOVZXBD n(SI), Y4;         \
	VPSRLD    $4, Y4, Y5;        \
	VPAND     Y15, Y4, Y4;       \
	FACTORS(Y4, Y2, SCALES+4*n); \
	FACTORS(Y5, Y3, BIASES+4*n)

#define Q2K_RUN(n) \
	CRUMBS(16, n, Y1); \
	TWO_GROUPS(n, SCALE_AND_BIAS, LESS_BIAS)

// func dequantizeQ2KAVX2(dst, src []byte)
TEXT ·dequantizeQ2KAVX2(SB), NOSPLIT, $160-48
	SET_UP_MASKS
	LOOP
	BLOCK_SCALE(80(SI))
	HALF(82(SI), Y3)
	Q2K_FACTORS(0)
	Q2K_FACTORS(8)
	BLOCK(Q2K_RUN)
	NEXT(84, 1024)
	RET

// Q3K_FACTORS stores the scales of eight groups, from group n on, given their low bits in Y4 and high bits in Y5.
#define Q3K_FACTORS(n) \
	FIELD(n/2, Y15, Y4, Y6); \
	FIELD(n/2, Y9, Y5, Y7);  \
	VPSLLD $4, Y7, Y7;       \
	VPOR   Y7, Y6, Y6;       \
	VPSUBD Y8, Y6, Y6;       \
	FACTORS(Y6, Y2, SCALES+4*n)

#define Q3K_RUN(n) \
	CRUMBS(32, n, Y1);  \
	TOP_BITS(0, n, 2);  \
	VPSUBB Y11, Y1, Y1; \
	TWO_GROUPS(n, SCALE, AS_IS)

// func dequantizeQ3KAVX2(dst, src []byte)
TEXT ·dequantizeQ3KAVX2(SB), NOSPLIT, $96-48
	SET_UP_MASKS
	SPLAT($0x04040404, Y11)
	COUNTS($0x1a120a0218100800, Y10)
	SPLAT($3, Y9)
	SPLAT($32, Y8)
	LOOP
	BLOCK_SCALE(108(SI))
	VPMOVZXBD    96(SI), Y4
	VPBROADCASTD 104(SI), Y5
	VPSRLVD      Y10, Y5, Y5
	Q3K_FACTORS(0)
	Q3K_FACTORS(8)
	BLOCK(Q3K_RUN)
	NEXT(110, 1024)
	RET

// SIX_BIT_FACTORS stores the scales and biases of the eight runs of q4_k or q5_k. Y4
// gets those of the first four runs and Y5 those of the rest, scales in the low half.
#define SET_UP_SIX_BIT_FACTORS \
	COUNTS($0x1c140c0418100800, Y11); \
	SPLAT($0x30, Y10);                \
	SPLAT($63, Y9)

#define SIX_BIT_FACTORS \
	VPMOVZXBD    4(SI), Y4;         \
	VPBROADCASTD 12(SI), Y5;        \
	VPSRLVD      Y11, Y5, Y5;       \
	VPAND        Y15, Y5, Y5;       \
	FIELD(2, Y10, Y4, Y6);          \
	VPOR         Y6, Y5, Y5;        \
	VPAND        Y9, Y4, Y4;        \
	VINSERTI128  $1, X5, Y4, Y6;    \
	VEXTRACTI128 $1, Y4, X7;        \
	VPBLENDD     $0x0f, Y7, Y5, Y7; \
	BLOCK_SCALE((SI));              \
	HALF(2(SI), Y3);                \
	FACTORS(Y6, Y2, SCALES);        \
	FACTORS(Y7, Y3, BIASES)

// PAIRED_NIBBLES loads run n's nibbles of the 128 bytes at an offset, where neighbouring runs share bytes.
#define PAIRED_NIBBLES(offset, n) \
	VMOVDQU (offset+32*(n/2))(SI), Y1; \
	FIELD(4*(n&1), Y14, Y1, Y1)

#define Q4K_RUN(n) \
	PAIRED_NIBBLES(16, n); \
	SCALE_AND_BIAS(n);     \
	RUN(n, LESS_BIAS)

// func dequantizeQ4KAVX2(dst, src []byte)
TEXT ·dequantizeQ4KAVX2(SB), NOSPLIT, $128-48
	SET_UP_MASKS
	SET_UP_SIX_BIT_FACTORS
	LOOP
	SIX_BIT_FACTORS
	BLOCK(Q4K_RUN)
	NEXT(144, 1024)
	RET

#define Q5K_RUN(n) \
	PAIRED_NIBBLES(48, n); \
	TOP_BITS(16, n, 4);    \
	SCALE_AND_BIAS(n);     \
	RUN(n, LESS_BIAS)

// func dequantizeQ5KAVX2(dst, src []byte)
TEXT ·dequantizeQ5KAVX2(SB), NOSPLIT, $128-48
	SET_UP_MASKS
	SET_UP_SIX_BIT_FACTORS
	LOOP
	SIX_BIT_FACTORS
	BLOCK(Q5K_RUN)
	NEXT(176, 1024)
	RET

#define Q6K_RUN(n) \
	VMOVDQU (64*(n/4)+32*(n&1))(SI), Y1; \
	FIELD(2*(n&2), Y14, Y1, Y1);         \
	CRUMBS(128, n, Y0);                  \
	VPSLLD  $4, Y0, Y0;                  \
	VPOR    Y0, Y1, Y1;                  \
	VPSUBB  Y11, Y1, Y1;                 \
	TWO_GROUPS(n, SCALE, AS_IS)

// func dequantizeQ6KAVX2(dst, src []byte)
TEXT ·dequantizeQ6KAVX2(SB), NOSPLIT, $96-48
	SET_UP_MASKS
	SPLAT($0x20202020, Y11)
	LOOP
	BLOCK_SCALE(208(SI))
	VPMOVSXBD 192(SI), Y4
	VPMOVSXBD 200(SI), Y5
	FACTORS(Y4, Y2, SCALES)
	FACTORS(Y5, Y2, SCALES+32)
	BLOCK(Q6K_RUN)
	NEXT(210, 1024)
	RET
