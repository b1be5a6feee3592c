//go:build !noasm

#include "textflag.h"
#include "kernels_amd64.h"

// The twins of quantize.go for finite values. A block's 32 values are in Y1 to
// Y4, and its scale in each lane of Y5.

#define EQUAL        $0
#define NOT_EQUAL    $4
#define NEAREST_EVEN $0

#define SET_UP(divisor, offset) \
	SPLAT(divisor, Y10);              \
	SPLAT(offset, Y11);               \
	SPLAT($0x3f800000, Y12);          \
	COUNTS($0x0703060205010400, Y13); \
	SPLAT($0xff, Y14);                \
	SPLAT($0x7fffffff, Y15)

// FINISH returns the number of blocks that SI has passed.
#define FINISH \
	SUBQ src_base+24(FP), SI; \
	SHRQ $7, SI;              \
	MOVQ SI, blocks+48(FP);   \
	RET

#define EACH(OP, operand) \
	OP operand, Y1, Y1; \
	OP operand, Y2, Y2; \
	OP operand, Y3, Y3; \
	OP operand, Y4, Y4

// REDUCE fills y with OP of all the values.
#define REDUCE(OP, x, y) \
	OP           Y1, Y2, y;    \
	OP           Y3, Y4, Y0;   \
	OP           Y0, y, y;     \
	VEXTRACTI128 $1, y, X0;    \
	OP           X0, x, x;     \
	VPSHUFD      $0x4e, x, X0; \
	OP           X0, x, x;     \
	VPSHUFD      $0xb1, x, X0; \
	OP           X0, x, x;     \
	VINSERTI128  $1, x, y, y

#define VALUES \
	VMOVUPS (SI), Y1;   \
	VMOVUPS 32(SI), Y2; \
	VMOVUPS 64(SI), Y3; \
	VMOVUPS 96(SI), Y4

// MAGNITUDES loads those of the values, and the largest into Y5. It leaves the loop if that is not finite.
#define MAGNITUDES \
	PREFETCHT0 AHEAD(SI);      \
	PREFETCHT0 (AHEAD+64)(SI); \
	VALUES;                    \
	EACH(VPAND, Y15);          \
	REDUCE(VPMAXUD, X5, Y5);   \
	VMOVD X5, AX;              \
	CMPL  AX, $0x7f800000;     \
	JAE   done

// IN_ORDER puts right the bytes of y, which packing Y1 to Y4 has left in runs of four.
#define IN_ORDER(y) VPERMD y, Y13, y

// FIRST fills y with the first value of the block whose lane equals y. This settles signs as ggml's loops do.
#define FIRST(y) \
	VCMPPS       EQUAL, y, Y1, Y7; \
	VCMPPS       EQUAL, y, Y2, Y0; \
	VPACKSSDW    Y0, Y7, Y7;       \
	VCMPPS       EQUAL, y, Y3, Y8; \
	VCMPPS       EQUAL, y, Y4, Y0; \
	VPACKSSDW    Y0, Y8, Y8;       \
	VPACKSSWB    Y8, Y7, Y7;       \
	IN_ORDER(Y7);                  \
	VPMOVMSKB    Y7, AX;           \
	BSFL         AX, AX;           \
	VBROADCASTSS (SI)(AX*4), y

// NONZERO makes Y0 a mask of whether y is not zero.
#define NONZERO(y) \
	VPXOR  Y0, Y0, Y0; \
	VCMPPS NOT_EQUAL, Y0, y, Y0

#define STORE_HALF(x, address) \
	VCVTPS2PH NEAREST_EVEN, x, X0; \
	VPEXTRW   $0, X0, address

// SCALE stores Y5 over the divisor as the scale, and multiplies the values by its inverse.
#define SCALE \
	VDIVPS Y10, Y5, Y5;   \
	STORE_HALF(X5, (DI)); \
	NONZERO(Y5);          \
	VDIVPS Y5, Y12, Y5;   \
	VPAND  Y0, Y5, Y5;    \
	EACH(VMULPS, Y5)

// TRUNCATE leaves the codes in the bytes of Y1.
#define TRUNCATE \
	VCVTTPS2DQ Y1, Y1;     \
	VCVTTPS2DQ Y2, Y2;     \
	VCVTTPS2DQ Y3, Y3;     \
	VCVTTPS2DQ Y4, Y4;     \
	EACH(VPAND, Y14);      \
	VPACKUSDW  Y2, Y1, Y1; \
	VPACKUSDW  Y4, Y3, Y3; \
	VPACKUSWB  Y3, Y1, Y1; \
	IN_ORDER(Y1)

// AROUND_ZERO takes the highest code from the bytes of Y9. The extreme of a block of zeros is +0.
#define AROUND_ZERO \
	MAGNITUDES;        \
	FIRST(Y5);         \
	NONZERO(Y5);       \
	VPAND Y0, Y5, Y5;  \
	VALUES;            \
	SCALE;             \
	EACH(VADDPS, Y11); \
	TRUNCATE;          \
	VPMINUB Y9, Y1, Y1

#define ABOVE_MINIMUM \
	MAGNITUDES;             \
	VALUES;                 \
	REDUCE(VMAXPS, X5, Y5); \
	REDUCE(VMINPS, X6, Y6); \
	FIRST(Y6);              \
	STORE_HALF(X6, 2(DI));  \
	VSUBPS Y6, Y5, Y5;      \
	VPAND  Y15, Y5, Y5;     \
	EACH(VSUBPS, Y6);       \
	SCALE;                  \
	EACH(VADDPS, Y11);      \
	TRUNCATE

// STORE_FIFTH_BITS also takes them out of the codes.
#define STORE_FIFTH_BITS(address) \
	VPSLLD    $3, Y1, Y0;   \
	VPMOVMSKB Y0, AX;       \
	MOVL      AX, address;  \
	SPLAT($0x0f0f0f0f, Y0); \
	VPAND     Y0, Y1, Y1

#define STORE_NIBBLES(address) \
	VEXTRACTI128 $1, Y1, X0; \
	VPSLLD       $4, X0, X0; \
	VPOR         X0, X1, X1; \
	VMOVDQU      X1, address

// AWAY_FROM_ZERO adds the offset with the sign of each value.
#define AWAY_FROM_ZERO(y) \
	VPANDN y, Y15, Y0;  \
	VPOR   Y11, Y0, Y0; \
	VADDPS Y0, y, y

// func quantizeQ8_0AVX2(dst, src []byte) (blocks int)
TEXT ·quantizeQ8_0AVX2(SB), NOSPLIT, $0-56
	SET_UP($0x42fe0000, $0x3effffff) // 127, and just under a half: a half would round that very value up
	LOOP
	MAGNITUDES
	VALUES
	SCALE
	AWAY_FROM_ZERO(Y1); AWAY_FROM_ZERO(Y2); AWAY_FROM_ZERO(Y3); AWAY_FROM_ZERO(Y4)
	TRUNCATE
	VMOVDQU Y1, 2(DI)
	NEXT(128, 34)
	FINISH

// func quantizeQ4_0AVX2(dst, src []byte) (blocks int)
TEXT ·quantizeQ4_0AVX2(SB), NOSPLIT, $0-56
	SET_UP($0xc1000000, $0x41080000) // -8, 8.5
	SPLAT($0x0f0f0f0f, Y9)
	LOOP
	AROUND_ZERO
	STORE_NIBBLES(2(DI))
	NEXT(128, 18)
	FINISH

// func quantizeQ5_0AVX2(dst, src []byte) (blocks int)
TEXT ·quantizeQ5_0AVX2(SB), NOSPLIT, $0-56
	SET_UP($0xc1800000, $0x41840000) // -16, 16.5
	SPLAT($0x1f1f1f1f, Y9)
	LOOP
	AROUND_ZERO
	STORE_FIFTH_BITS(2(DI))
	STORE_NIBBLES(6(DI))
	NEXT(128, 22)
	FINISH

// func quantizeQ4_1AVX2(dst, src []byte) (blocks int)
TEXT ·quantizeQ4_1AVX2(SB), NOSPLIT, $0-56
	SET_UP($0x41700000, $0x3f000000) // 15, 0.5
	LOOP
	ABOVE_MINIMUM
	STORE_NIBBLES(4(DI))
	NEXT(128, 20)
	FINISH

// func quantizeQ5_1AVX2(dst, src []byte) (blocks int)
TEXT ·quantizeQ5_1AVX2(SB), NOSPLIT, $0-56
	SET_UP($0x41f80000, $0x3f000000) // 31, 0.5
	LOOP
	ABOVE_MINIMUM
	STORE_FIFTH_BITS(4(DI))
	STORE_NIBBLES(8(DI))
	NEXT(128, 24)
	FINISH
