//go:build !noasm

#include "go_asm.h"
#include "textflag.h"

#define POSITION(i) (i*stream__size+stream_position)(SI)
#define OUT(i) (i*stream__size+stream_out)(SI)

#define LOAD(i, window) \
	MOVQ  POSITION(i), AX                 \
	MOVL  AX, BX                          \
	SARQ  $3, AX                          \
	SUBQ  $7, AX                          \
	ANDL  $const_offsetMask, AX           \
	NOTL  BX                              \
	ANDL  $7, BX                          \
	SHLXQ BX, huffman_input(DI)(AX*1), AX \
	LEAQ  1(AX)(AX*1), window

#define LOOK(window, out) \
	SHRXQ   DX, window, AX                  \
	MOVBLZX (huffman_table+6)(DI)(AX*8), BX \
	SHLXQ   BX, window, window              \
	MOVQ    huffman_table(DI)(AX*8), AX     \
	MOVQ    AX, (out)                       \
	SHRQ    $const_countShift, AX           \
	ADDQ    AX, out

#define LOOKS LOOK(R8, R12); LOOK(R9, R13); LOOK(R10, R14); LOOK(R11, R15)

#define ADVANCE(i, window) \
	TZCNTQ window, AX \
	SUBQ   AX, POSITION(i)

#define START(i, out) \
	MOVQ OUT(i), out \
	ADDQ AX, out

#define STOP(i, out) \
	SUBQ AX, out \
	MOVQ out, OUT(i)

// func interleaveBMI(h *huffman, dst []byte, s *[4]stream, rounds int)
TEXT ·interleaveBMI(SB), NOSPLIT, $0-48
	MOVQ h+0(FP), DI
	MOVQ s+32(FP), SI
	MOVQ rounds+40(FP), CX
	MOVQ dst_base+8(FP), AX
	MOVL $(64-const_tableBits), DX
	START(0, R12); START(1, R13); START(2, R14); START(3, R15)

round:
	LOAD(0, R8); LOAD(1, R9); LOAD(2, R10); LOAD(3, R11)
	LOOKS; LOOKS; LOOKS; LOOKS; LOOKS
	ADVANCE(0, R8); ADVANCE(1, R9); ADVANCE(2, R10); ADVANCE(3, R11)
	DECQ CX
	JNZ  round

	MOVQ dst_base+8(FP), AX
	STOP(0, R12); STOP(1, R13); STOP(2, R14); STOP(3, R15)
	RET
