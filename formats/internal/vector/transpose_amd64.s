//go:build !noasm

#include "textflag.h"

// EIGHT_ROWS moves Y0 to Y7 from or to the rows that start at base. It overwrites AX.
#define EIGHT_ROWS(MOVE, base, stride) \
	MOVE((base), Y0);           \
	MOVE((base)(stride*1), Y1); \
	LEAQ (base)(stride*2), AX;  \
	MOVE((AX), Y2);             \
	MOVE((AX)(stride*1), Y3);   \
	LEAQ (AX)(stride*2), AX;    \
	MOVE((AX), Y4);             \
	MOVE((AX)(stride*1), Y5);   \
	LEAQ (AX)(stride*2), AX;    \
	MOVE((AX), Y6);             \
	MOVE((AX)(stride*1), Y7)

#define LOAD(address, y)  VMOVDQU address, y
#define STORE(address, y) VMOVDQU y, address

// BUTTERFLY applies an exchange to the pairs of rows that are 1, 2 and then 4 apart.
#define BUTTERFLY(NEAR, MIDDLE, FAR) \
	NEAR(Y0, Y1); NEAR(Y2, Y3); NEAR(Y4, Y5); NEAR(Y6, Y7);         \
	MIDDLE(Y0, Y2); MIDDLE(Y1, Y3); MIDDLE(Y4, Y6); MIDDLE(Y5, Y7); \
	FAR(Y0, Y4); FAR(Y1, Y5); FAR(Y2, Y6); FAR(Y3, Y7)

// Each exchange swaps the odd fields of a with the even fields of b.
#define SWAP_WORDS(a, b) \
	VMOVSLDUP b, Y8;          \
	VMOVSHDUP a, Y9;          \
	VPBLENDD  $0xaa, Y8, a, a; \
	VPBLENDD  $0x55, Y9, b, b

#define SWAP_PAIRS(a, b) \
	VPUNPCKHQDQ b, a, Y8; \
	VPUNPCKLQDQ b, a, a;  \
	VMOVDQA     Y8, b

#define SWAP_HALVES(a, b) \
	VPERM2I128 $0x31, b, a, Y8; \
	VPERM2I128 $0x20, b, a, a;  \
	VMOVDQA    Y8, b

#define SWAP_BITS(bits, mask, a, b) \
	VPSRLD $bits, a, Y8;  \
	VPXOR  b, Y8, Y8;     \
	VPAND  mask, Y8, Y8;  \
	VPXOR  Y8, b, b;      \
	VPSLLD $bits, Y8, Y8; \
	VPXOR  Y8, a, a

#define SWAP_NIBBLES(a, b) SWAP_BITS(4, Y13, a, b)
#define SWAP_BYTES(a, b)   SWAP_BITS(8, Y14, a, b)
#define SWAP_SHORTS(a, b)  SWAP_BITS(16, Y15, a, b)

// func transposeAVX2(dst []byte, dstStride int, src []byte, srcStride, rows int)
TEXT ·transposeAVX2(SB), NOSPLIT, $0-72
	MOVQ dst_base+0(FP), DI
	MOVQ dstStride+24(FP), DX
	MOVQ src_base+32(FP), SI
	MOVQ srcStride+56(FP), BX
	MOVQ rows+64(FP), CX
	JMP  test

loop:
	EIGHT_ROWS(LOAD, SI, BX)
	BUTTERFLY(SWAP_WORDS, SWAP_PAIRS, SWAP_HALVES)
	EIGHT_ROWS(STORE, DI, DX)
	LEAQ (SI)(BX*8), SI
	ADDQ $32, DI

test:
	SUBQ $8, CX
	JGE  loop
	VZEROUPPER
	RET

#define BROADCAST(word, y) \
	MOVL         $word, AX; \
	VMOVD        AX, X0;    \
	VPBROADCASTD X0, y

// func transposeNibblesAVX2(rows []byte, stride, columns int)
TEXT ·transposeNibblesAVX2(SB), NOSPLIT, $0-40
	MOVQ rows_base+0(FP), SI
	MOVQ stride+24(FP), BX
	MOVQ columns+32(FP), CX
	BROADCAST(0x0f0f0f0f, Y13)
	BROADCAST(0x00ff00ff, Y14)
	BROADCAST(0x0000ffff, Y15)
	JMP  test

loop:
	EIGHT_ROWS(LOAD, SI, BX)
	BUTTERFLY(SWAP_NIBBLES, SWAP_BYTES, SWAP_SHORTS)
	EIGHT_ROWS(STORE, SI, BX)
	ADDQ $32, SI

test:
	SUBQ $8, CX
	JGE  loop
	VZEROUPPER
	RET
