//go:build !noasm

#include "textflag.h"

// Each kernel is given a positive multiple of 16 values, or of 32 bins. SI walks them up to DX.

// FOLD combines the four lanes of y, whose lower half is x, into the lowest.
#define FOLD(op, y, x) \
	VEXTRACTF128 $1, y, X15; \
	op           X15, x, x;  \
	VPERMILPD    $1, x, X15; \
	op           X15, x, x

// EXTENT takes in four values. A comparison that holds gives -1, so subtracting it counts.
#define EXTENT(offset, low, high, sum) \
	VMOVUPD offset(SI), Y12;   \
	VMINPD  Y12, low, low;     \
	VMAXPD  Y12, high, high;   \
	VADDPD  Y12, sum, sum;     \
	VCMPPD  $0, Y12, Y14, Y12; \
	VPSUBQ  Y12, Y8, Y8

// func extentAVX2(values []float64) (e extent)
TEXT ·extentAVX2(SB), NOSPLIT, $0-56
	MOVQ    values_base+0(FP), SI
	MOVQ    values_len+8(FP), DX
	LEAQ    (SI)(DX*8), DX
	VMOVUPD (SI), Y0
	VMOVAPD Y0, Y1
	VMOVAPD Y0, Y2
	VMOVAPD Y0, Y3
	VXORPD  Y4, Y4, Y4
	VXORPD  Y5, Y5, Y5
	VXORPD  Y8, Y8, Y8
	VXORPD  Y14, Y14, Y14

loop:
	EXTENT(0, Y0, Y2, Y4)
	EXTENT(32, Y1, Y3, Y5)
	ADDQ $64, SI
	CMPQ SI, DX
	JB   loop

	VMINPD Y1, Y0, Y0
	VMAXPD Y3, Y2, Y2
	VADDPD Y5, Y4, Y4
	FOLD(VMINPD, Y0, X0)
	FOLD(VMAXPD, Y2, X2)
	FOLD(VADDPD, Y4, X4)
	FOLD(VPADDQ, Y8, X8)
	VMOVSD X0, e_min+24(FP)
	VMOVSD X2, e_max+32(FP)
	VMOVSD X4, e_sum+40(FP)
	VMOVQ  X8, e_zeros+48(FP)
	VZEROUPPER
	RET

// SPREAD takes in four values, and leaves their bins as 32-bit integers.
#define SPREAD(offset, squares, bins) \
	VMOVUPD     offset(SI), Y8;  \
	VSUBPD      Y12, Y8, Y9;     \
	VFMADD231PD Y9, Y9, squares; \
	VMULPD      Y13, Y8, Y8;     \
	VROUNDPD    $9, Y8, Y8;      \
	VSUBPD      Y14, Y8, Y8;     \
	VCVTTPD2DQY Y8, bins

// func spreadAVX2(bins []byte, values []float64, mean, scale, first float64) (squares float64)
TEXT ·spreadAVX2(SB), NOSPLIT, $0-80
	MOVQ         bins_base+0(FP), DI
	MOVQ         values_base+24(FP), SI
	MOVQ         values_len+32(FP), DX
	LEAQ         (SI)(DX*8), DX
	VBROADCASTSD mean+48(FP), Y12
	VBROADCASTSD scale+56(FP), Y13
	VBROADCASTSD first+64(FP), Y14
	VXORPD       Y0, Y0, Y0
	VXORPD       Y1, Y1, Y1

loop:
	SPREAD(0, Y0, X4)
	SPREAD(32, Y1, X5)
	SPREAD(64, Y0, X6)
	SPREAD(96, Y1, X7)
	VPACKSSDW X5, X4, X4
	VPACKSSDW X7, X6, X6
	VPACKUSWB X6, X4, X4
	VMOVDQU   X4, (DI)
	ADDQ      $16, DI
	ADDQ      $128, SI
	CMPQ      SI, DX
	JB        loop

	VADDPD Y1, Y0, Y0
	FOLD(VADDPD, Y0, X0)
	VMOVSD X0, squares+72(FP)
	VZEROUPPER
	RET

// TALLY counts, lane by lane, the bytes of Y8 that equal those of bin.
#define TALLY(bin, counts) \
	VPCMPEQB Y8, bin, Y9; \
	VPSUBB   Y9, counts, counts

// TOTAL adds up the bytes of y. Y14 is zero.
#define TOTAL(y, x) \
	VPSADBW Y14, y, y; \
	FOLD(VPADDQ, y, x)

// func tallyAVX2(bins []byte, first byte) (counts [4]int64)
TEXT ·tallyAVX2(SB), NOSPLIT, $0-64
	MOVQ         bins_base+0(FP), SI
	MOVQ         bins_len+8(FP), DX
	ADDQ         SI, DX
	VZEROALL
	MOVBLZX      first+24(FP), AX
	VMOVD        AX, X4
	VPBROADCASTB X4, Y4
	VPCMPEQB     Y9, Y9, Y9
	VPSUBB       Y9, Y4, Y5
	VPSUBB       Y9, Y5, Y6
	VPSUBB       Y9, Y6, Y7

loop:
	VMOVDQU (SI), Y8
	TALLY(Y4, Y0)
	TALLY(Y5, Y1)
	TALLY(Y6, Y2)
	TALLY(Y7, Y3)
	ADDQ    $32, SI
	CMPQ    SI, DX
	JB      loop

	TOTAL(Y0, X0)
	TOTAL(Y1, X1)
	TOTAL(Y2, X2)
	TOTAL(Y3, X3)
	VMOVQ X0, counts_0+32(FP)
	VMOVQ X1, counts_1+40(FP)
	VMOVQ X2, counts_2+48(FP)
	VMOVQ X3, counts_3+56(FP)
	VZEROUPPER
	RET

// GAPS takes in four pairs. Y12 clears a sign.
#define GAPS(offset, largest, sum, squares, aa, bb, ab) \
	VMOVUPD     offset(SI), Y13;       \
	VMOVUPD     offset(DI), Y14;       \
	VSUBPD      Y14, Y13, Y15;         \
	VANDPD      Y12, Y15, Y15;         \
	VMAXPD      Y15, largest, largest; \
	VADDPD      Y15, sum, sum;         \
	VFMADD231PD Y15, Y15, squares;     \
	VFMADD231PD Y13, Y13, aa;          \
	VFMADD231PD Y14, Y14, bb;          \
	VFMADD231PD Y13, Y14, ab

// MERGE combines the lanes of two accumulators into the lowest of the first.
#define MERGE(op, y, x, other) \
	op other, y, y; \
	FOLD(op, y, x)

// func gapsAVX2(a, b []float64) (g Gaps)
TEXT ·gapsAVX2(SB), NOSPLIT, $0-96
	MOVQ     a_base+0(FP), SI
	MOVQ     a_len+8(FP), DX
	MOVQ     b_base+24(FP), DI
	LEAQ     (SI)(DX*8), DX
	VZEROALL
	VPCMPEQQ Y12, Y12, Y12
	VPSRLQ   $1, Y12, Y12

loop:
	GAPS(0, Y0, Y1, Y2, Y3, Y4, Y5)
	GAPS(32, Y6, Y7, Y8, Y9, Y10, Y11)
	ADDQ $64, DI
	ADDQ $64, SI
	CMPQ SI, DX
	JB   loop

	MERGE(VMAXPD, Y0, X0, Y6)
	MERGE(VADDPD, Y1, X1, Y7)
	MERGE(VADDPD, Y2, X2, Y8)
	MERGE(VADDPD, Y3, X3, Y9)
	MERGE(VADDPD, Y4, X4, Y10)
	MERGE(VADDPD, Y5, X5, Y11)
	VMOVSD X0, g_Max+48(FP)
	VMOVSD X1, g_Sum+56(FP)
	VMOVSD X2, g_Squares+64(FP)
	VMOVSD X3, g_AA+72(FP)
	VMOVSD X4, g_BB+80(FP)
	VMOVSD X5, g_AB+88(FP)
	VZEROUPPER
	RET
