//go:build !noasm

#include "textflag.h"

// func join16AVX2(values, exponents, fractions []byte)
TEXT ·join16AVX2(SB), NOSPLIT, $0-72
	MOVQ values_base+0(FP), DI
	MOVQ exponents_base+24(FP), SI
	MOVQ exponents_len+32(FP), CX
	MOVQ fractions_base+48(FP), DX
	MOVL $0x807f807f, AX
	VMOVD AX, X2
	VPBROADCASTD X2, Y2
	XORQ AX, AX
	JMP  test

loop:
	// Widening a fraction with its sign puts that sign in the top bit.
	VPMOVSXBW (DX)(AX*1), Y0
	VPMOVZXBW (SI)(AX*1), Y1
	VPAND     Y2, Y0, Y0
	VPSLLW    $7, Y1, Y1
	VPOR      Y1, Y0, Y0
	VMOVDQU   Y0, (DI)(AX*2)
	ADDQ      $16, AX

test:
	CMPQ AX, CX
	JB   loop
	VZEROUPPER
	RET
