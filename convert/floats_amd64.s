//go:build !noasm

#include "textflag.h"
#include "kernels_amd64.h"

#define UNORDERED    $3
#define NEAREST_EVEN $0

// STREAM is LOOP for a body that takes a cache line at most from each side.
#define STREAM \
	LOOP;                 \
	PREFETCHT0 AHEAD(SI); \
	PREFETCHT0 AHEAD(DI)

// func float64ToFloat32AVX2(dst, src []byte)
TEXT ·float64ToFloat32AVX2(SB), NOSPLIT, $0-48
	STREAM
	VCVTPD2PSY (SI), X1
	VCVTPD2PSY 32(SI), X2
	VMOVUPS    X1, (DI)
	VMOVUPS    X2, 16(DI)
	NEXT(64, 32)
	RET

// func float32ToFloat64AVX2(dst, src []byte)
TEXT ·float32ToFloat64AVX2(SB), NOSPLIT, $0-48
	STREAM
	VCVTPS2PD (SI), Y1
	VCVTPS2PD 16(SI), Y2
	VMOVUPD   Y1, (DI)
	VMOVUPD   Y2, 32(DI)
	NEXT(32, 64)
	RET

// KEEP_SIGNALLING clears the quiet bit, in Y15, of those NaNs in y whose float16 at an address lacks it.
#define KEEP_SIGNALLING(address, y) \
	VPMOVZXWD address, Y0;         \
	VPSLLD    $13, Y0, Y0;         \
	VPANDN    Y15, Y0, Y0;         \
	VCMPPS    UNORDERED, y, y, Y3; \
	VPAND     Y3, Y0, Y0;          \
	VPXOR     Y0, y, y

// func float16ToFloat32AVX2(dst, src []byte)
TEXT ·float16ToFloat32AVX2(SB), NOSPLIT, $0-48
	SPLAT($0x00400000, Y15)
	STREAM
	VCVTPH2PS (SI), Y1
	VCVTPH2PS 16(SI), Y2
	VCMPPS    UNORDERED, Y1, Y2, Y0
	VTESTPS   Y0, Y0
	JNZ       nan

store:
	VMOVUPS Y1, (DI)
	VMOVUPS Y2, 32(DI)
	NEXT(32, 64)
	RET

nan:
	KEEP_SIGNALLING((SI), Y1)
	KEEP_SIGNALLING(16(SI), Y2)
	JMP store

// WIDEN_TO_FLOAT64 writes four float16 values, and clears the quiet bit, in Y15, as KEEP_SIGNALLING does.
#define WIDEN_TO_FLOAT64(from, to) \
	VCVTPH2PS from, X1;              \
	VCVTPS2PD X1, Y1;                \
	VPMOVZXWQ from, Y0;              \
	VPSLLQ    $42, Y0, Y0;           \
	VPANDN    Y15, Y0, Y0;           \
	VCMPPD    UNORDERED, Y1, Y1, Y3; \
	VPAND     Y3, Y0, Y0;            \
	VPXOR     Y0, Y1, Y1;            \
	VMOVUPD   Y1, to

// func float16ToFloat64AVX2(dst, src []byte)
TEXT ·float16ToFloat64AVX2(SB), NOSPLIT, $0-48
	SPLAT($0x00080000, Y15)
	VPSLLQ $32, Y15, Y15
	STREAM
	WIDEN_TO_FLOAT64((SI), (DI))
	WIDEN_TO_FLOAT64(8(SI), 32(DI))
	NEXT(16, 64)
	RET

// PACK_WORDS joins the 16-bit values in the lanes of Y1 and Y2, in order, in Y1.
#define PACK_WORDS \
	VPACKUSDW Y2, Y1, Y1; \
	VPERMQ    $0xd8, Y1, Y1

// NARROW_NANS is narrowToHalf for eight floats, with its constants in Y13 to Y15. It leaves a float16 in each lane.
#define NARROW_NANS(y) \
	VCVTPS2PH NEAREST_EVEN, y, X3; \
	VPMOVZXWD X3, Y3;              \
	FIELD(13, Y15, y, Y4);         \
	VPMAXUD   Y14, Y4, Y4;         \
	VPAND     Y13, Y3, Y5;         \
	VPOR      Y5, Y4, Y4;          \
	VCMPPS    UNORDERED, y, y, Y0; \
	VBLENDVPS Y0, Y4, Y3, y

// func float32ToFloat16AVX2(dst, src []byte)
TEXT ·float32ToFloat16AVX2(SB), NOSPLIT, $0-48
	SPLAT($0x03ff, Y15)
	SPLAT($1, Y14)
	SPLAT($0xfc00, Y13)
	STREAM
	VMOVUPS     (SI), Y1
	VMOVUPS     32(SI), Y2
	VCMPPS      UNORDERED, Y1, Y2, Y0
	VTESTPS     Y0, Y0
	JNZ         nan
	VCVTPS2PH   NEAREST_EVEN, Y1, X1
	VCVTPS2PH   NEAREST_EVEN, Y2, X2
	VINSERTI128 $1, X2, Y1, Y1

store:
	VMOVDQU Y1, (DI)
	NEXT(64, 32)
	RET

nan:
	NARROW_NANS(Y1)
	NARROW_NANS(Y2)
	PACK_WORDS
	JMP store

// func bfloat16ToFloat32AVX2(dst, src []byte)
TEXT ·bfloat16ToFloat32AVX2(SB), NOSPLIT, $0-48
	STREAM
	VPMOVZXWD (SI), Y1
	VPMOVZXWD 16(SI), Y2
	VPSLLD    $16, Y1, Y1
	VPSLLD    $16, Y2, Y2
	VMOVDQU   Y1, (DI)
	VMOVDQU   Y2, 32(DI)
	NEXT(32, 64)
	RET

// PLAIN_NANS drops the payloads of the NaNs in y. It keeps its constants in Y14 and Y15.
#define SET_UP_PLAIN_NANS \
	SPLAT($0x007fffff, Y14); \
	SPLAT($0x00400000, Y15)

#define PLAIN_NANS(y) \
	VCMPPS UNORDERED, y, y, Y0; \
	VPAND  Y14, Y0, Y0;         \
	VPANDN y, Y0, y;            \
	VPAND  Y15, Y0, Y0;         \
	VPOR   Y0, y, y

// func bfloat16ToFloat16AVX2(dst, src []byte)
TEXT ·bfloat16ToFloat16AVX2(SB), NOSPLIT, $0-48
	SET_UP_PLAIN_NANS
	STREAM
	VPMOVZXWD (SI), Y1
	VPSLLD    $16, Y1, Y1
	PLAIN_NANS(Y1)
	VCVTPS2PH NEAREST_EVEN, Y1, X1
	VMOVDQU   X1, (DI)
	NEXT(16, 16)
	RET

#define ROUND_TO_BFLOAT16(address, y) \
	VMOVUPS address, y;    \
	PLAIN_NANS(y);         \
	FIELD(16, Y13, y, Y0); \
	VPADDD  Y12, y, y;     \
	VPADDD  Y0, y, y;      \
	VPSRLD  $16, y, y

// func float32ToBFloat16AVX2(dst, src []byte)
TEXT ·float32ToBFloat16AVX2(SB), NOSPLIT, $0-48
	SET_UP_PLAIN_NANS
	SPLAT($1, Y13)
	SPLAT($0x7fff, Y12)
	STREAM
	ROUND_TO_BFLOAT16((SI), Y1)
	ROUND_TO_BFLOAT16(32(SI), Y2)
	PACK_WORDS
	VMOVDQU Y1, (DI)
	NEXT(64, 32)
	RET

// FLOAT8_AS_HALVES widens 16 codes to Y1 and Y2 by way of float16. It shifts each
// magnitude to the right, and makes NaNs of those above the limit in Y13.
#define SET_UP_FLOAT8(limit) \
	SPLAT(limit, Y13);       \
	SPLAT($0x7e007e00, Y14); \
	SPLAT($0x80008000, Y15)

#define FLOAT8_AS_HALVES(shift) \
	VPMOVZXBW    (SI), Y1;        \
	VPSLLW       $8, Y1, Y1;      \
	VPAND        Y15, Y1, Y3;     \
	VPANDN       Y1, Y15, Y1;     \
	VPCMPGTW     Y13, Y1, Y0;     \
	VPSRLW       shift, Y1, Y1;   \
	VPBLENDVB    Y0, Y14, Y1, Y1; \
	VPOR         Y3, Y1, Y1;      \
	VEXTRACTI128 $1, Y1, X2;      \
	VCVTPH2PS    X1, Y1;          \
	VCVTPH2PS    X2, Y2

// func e5m2ToFloat32AVX2(dst, src []byte)
TEXT ·e5m2ToFloat32AVX2(SB), NOSPLIT, $0-48
	SET_UP_FLOAT8($0x7c007c00)
	STREAM
	FLOAT8_AS_HALVES($0)
	VMOVUPS Y1, (DI)
	VMOVUPS Y2, 32(DI)
	NEXT(16, 64)
	RET

// func e4m3fnToFloat32AVX2(dst, src []byte)
TEXT ·e4m3fnToFloat32AVX2(SB), NOSPLIT, $0-48
	SET_UP_FLOAT8($0x7e007e00)
	SPLAT($0x43800000, Y12) // 2^8, as the exponent biases are 7 and 15
	STREAM
	FLOAT8_AS_HALVES($1)
	VMULPS  Y12, Y1, Y1
	VMULPS  Y12, Y2, Y2
	VMOVUPS Y1, (DI)
	VMOVUPS Y2, 32(DI)
	NEXT(16, 64)
	RET

// ROUND_TO_MINIFLOAT is minifloat.fromFloat32 for eight floats. It leaves a code in each lane.
#define ROUND_TO_MINIFLOAT(address, y) \
	VMOVUPS   address, y;          \
	VPAND     Y15, y, Y3;          \
	VPSRLVD   Y8, Y3, Y4;          \
	VPAND     Y14, Y4, Y4;         \
	VPADDD    Y13, Y3, Y5;         \
	VPADDD    Y5, Y4, Y4;          \
	VPSRLVD   Y8, Y4, Y4;          \
	VPMINUD   Y11, Y4, Y4;         \
	VADDPS    Y10, Y3, Y5;         \
	VPSUBD    Y10, Y5, Y5;         \
	VPCMPGTD  Y3, Y9, Y0;          \
	VBLENDVPS Y0, Y5, Y4, Y4;      \
	VCMPPS    UNORDERED, y, y, Y0; \
	VBLENDVPS Y0, Y12, Y4, Y4;     \
	VPSRLD    $31, y, y;           \
	VPSLLD    $7, y, y;            \
	VPOR      Y4, y, y

// func float32ToMinifloatAVX2(dst, src []byte, shift, smallestNormal, rounder, overflow, nan uint32)
TEXT ·float32ToMinifloatAVX2(SB), NOSPLIT, $0-68
	SPLAT(shift+48(FP), Y8)
	SPLAT(smallestNormal+52(FP), Y9)
	SPLAT(rounder+56(FP), Y10)
	SPLAT(overflow+60(FP), Y11)
	SPLAT(nan+64(FP), Y12)
	SPLAT($1, Y14)
	SPLAT($0x7fffffff, Y15)

	// Y13 moves the exponent to the narrow bias and adds just under half of the last place.
	SPLAT($0x007fffff, Y13)
	VPSUBD  Y9, Y13, Y13
	VPSLLVD Y8, Y14, Y0
	VPSRLD  $1, Y0, Y0
	VPADDD  Y0, Y13, Y13

	STREAM
	ROUND_TO_MINIFLOAT((SI), Y1)
	ROUND_TO_MINIFLOAT(32(SI), Y2)
	PACK_WORDS
	VEXTRACTI128 $1, Y1, X2
	VPACKUSWB    X2, X1, X1
	VMOVDQU      X1, (DI)
	NEXT(64, 16)
	RET
