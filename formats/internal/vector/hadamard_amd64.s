//go:build !noasm

#include "textflag.h"

#define LOAD_HALF \
	MOVL $0x3f000000, AX; \
	VMOVD AX, X15;        \
	VBROADCASTSS X15, Y15

// NEIGHBOURS is the stage of stride 1, within each half of a vector.
#define NEIGHBOURS(y) \
	VPERMILPS $0x4e, y, Y2;  \
	VADDPS    y, Y2, Y2;     \
	VPERMILPS $0xb1, Y2, Y3; \
	VADDPS    Y3, Y2, Y2;    \
	VMULPS    Y15, Y2, Y2;   \
	VPERMILPS $0x1b, y, y;   \
	VSUBPS    y, Y2, y

// func hadamard16AVX2(x []float32)
TEXT ·hadamard16AVX2(SB), NOSPLIT, $0-24
	MOVQ x_base+0(FP), DI
	MOVQ x_len+8(FP), CX
	LOAD_HALF
	JMP  test

loop:
	VMOVUPS (DI), Y0
	VMOVUPS 32(DI), Y1
	NEIGHBOURS(Y0)
	NEIGHBOURS(Y1)

	// The stage of stride 4 has its four terms in the halves of the two vectors.
	VADDPS     Y1, Y0, Y2
	VPERM2F128 $1, Y2, Y2, Y3
	VADDPS     Y3, Y2, Y2
	VMULPS     Y15, Y2, Y2
	VPERM2F128 $1, Y0, Y0, Y0
	VPERM2F128 $1, Y1, Y1, Y1
	VSUBPS     Y1, Y2, Y1
	VSUBPS     Y0, Y2, Y0
	VMOVUPS    Y1, (DI)
	VMOVUPS    Y0, 32(DI)
	ADDQ       $64, DI

test:
	SUBQ $16, CX
	JAE  loop
	VZEROUPPER
	RET

// func hadamardStageAVX2(x []float32, stride int)
TEXT ·hadamardStageAVX2(SB), NOSPLIT, $0-32
	MOVQ x_base+0(FP), DI
	MOVQ x_len+8(FP), CX
	MOVQ stride+24(FP), BX
	LEAQ (DI)(CX*4), CX    // the end of x
	SHLQ $2, BX            // the stride in bytes
	LEAQ (BX)(BX*2), DX    // three strides
	LOAD_HALF
	JMP  test

group:
	LEAQ (DI)(BX*1), SI

vector:
	VMOVUPS (DI), Y0
	VMOVUPS (DI)(BX*1), Y1
	VMOVUPS (DI)(BX*2), Y2
	VMOVUPS (DI)(DX*1), Y3
	VADDPS  Y2, Y0, Y4
	VADDPS  Y3, Y1, Y5
	VADDPS  Y5, Y4, Y4
	VMULPS  Y15, Y4, Y4
	VSUBPS  Y3, Y4, Y3
	VSUBPS  Y2, Y4, Y2
	VSUBPS  Y1, Y4, Y1
	VSUBPS  Y0, Y4, Y0
	VMOVUPS Y3, (DI)
	VMOVUPS Y2, (DI)(BX*1)
	VMOVUPS Y1, (DI)(BX*2)
	VMOVUPS Y0, (DI)(DX*1)
	ADDQ    $32, DI
	CMPQ    DI, SI
	JB      vector
	ADDQ    DX, DI

test:
	CMPQ DI, CX
	JB   group
	VZEROUPPER
	RET
