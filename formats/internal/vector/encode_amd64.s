//go:build !noasm

#include "textflag.h"

#define BROADCAST(bits, y) \
	MOVL bits, AX; \
	VMOVD AX, X0;  \
	VPBROADCASTD X0, y

// func largestAVX2(dst, x []float32, run int)
TEXT ·largestAVX2(SB), NOSPLIT, $0-56
	MOVQ dst_base+0(FP), DI
	MOVQ dst_len+8(FP), DX
	MOVQ x_base+24(FP), SI
	BROADCAST($0x7fffffff, Y15)
	JMP  test

run:
	MOVQ  run+48(FP), CX
	VMOVD (DI), X0

vector:
	VPAND   (SI), Y15, Y1
	VPMAXUD Y1, Y0, Y0
	ADDQ    $32, SI
	SUBQ    $8, CX
	JA      vector

	VEXTRACTI128 $1, Y0, X1
	VPMAXUD      X1, X0, X0
	VPSHUFD      $0x4e, X0, X1
	VPMAXUD      X1, X0, X0
	VPSHUFD      $0xb1, X0, X1
	VPMAXUD      X1, X0, X0
	VMOVD        X0, (DI)
	ADDQ         $4, DI

test:
	SUBQ $1, DX
	JAE  run
	VZEROUPPER
	RET

// CODES puts in y the codes of eight values, each shifted to its nibble of a 32-bit word.
#define CODES(at, y) \
	VMOVUPS   at(SI), Y4;  \
	VPAND     Y15, Y4, Y5; \
	VPXOR     Y5, Y4, Y4;  \
	VPSRLD    $28, Y4, Y4; \
	VMINPS    Y14, Y5, Y5; \
	VADDPS    Y5, Y5, y;   \
	VMULPS    Y13, Y5, Y6; \
	VCVTPS2DQ y, y;        \
	VCVTPS2DQ Y5, Y5;      \
	VCVTPS2DQ Y6, Y6;      \
	VPADDD    Y12, Y5, Y5; \
	VPADDD    Y11, Y6, Y6; \
	VPMINSD   Y5, y, y;    \
	VPMINSD   Y6, y, y;    \
	VPOR      Y4, y, y;    \
	VPSLLVD   Y10, y, y

// func packE2M1AVX2(dst []byte, x []float32)
TEXT ·packE2M1AVX2(SB), NOSPLIT, $0-48
	MOVQ      dst_base+0(FP), DI
	MOVQ      dst_len+8(FP), CX
	MOVQ      x_base+24(FP), SI
	BROADCAST($0x7fffffff, Y15)
	BROADCAST($0x40c00000, Y14)      // 6
	BROADCAST($0x3f000000, Y13)      // 0.5
	BROADCAST($2, Y12)
	BROADCAST($4, Y11)
	MOVQ      $0x1c1814100c080400, AX
	VMOVQ     AX, X10
	VPMOVZXBD X10, Y10               // 0, 4, ... 28
	JMP       test

loop:
	CODES(0, Y0)
	CODES(32, Y1)
	CODES(64, Y2)
	CODES(96, Y3)
	VPHADDD      Y1, Y0, Y0
	VPHADDD      Y3, Y2, Y2
	VPHADDD      Y2, Y0, Y0
	VEXTRACTI128 $1, Y0, X1
	VPOR         X1, X0, X0
	VMOVDQU      X0, (DI)
	ADDQ         $128, SI
	ADDQ         $16, DI

test:
	SUBQ $16, CX
	JAE  loop
	VZEROUPPER
	RET
