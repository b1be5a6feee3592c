//go:build !noasm

#include "go_asm.h"
#include "textflag.h"
#include "kernels_amd64.h"

// The twins of tile_kernels.go. DI is the tile, BX the ladder and R8 its uneven levels.
// Nothing here is fused, since the portable kernels could not follow at any speed.

#define BELOW        $1
#define ABOVE        $14
#define AT_LEAST     $13
#define NEAREST_EVEN $8

// INVERSE fills y with the inverse of each scale, or 0. It needs a register to spare.
#define INVERSE(scale, y, spare) \
	SPLAT($0x7fffffff, spare);          \
	VPAND  scale, spare, spare;         \
	SPLAT($0x00800000, y);              \
	VCMPPS AT_LEAST, y, spare, spare;   \
	SPLAT($0x3f800000, y);              \
	VDIVPS scale, y, y;                 \
	VPAND  spare, y, y

// PAIR loads four values of the group at p, and of the fourth group after it.
#define PAIR(p, x, y) \
	VMOVUPS     (p), x; \
	VINSERTF128 $1, (p)(CX*4), y, y

// ROW stores a row of values, and takes them into low, high and magnitude.
#define ROW(y, offset) \
	VMOVUPS y, (tile_values+offset)(DX); \
	VMINPS  Y10, y, Y10;                 \
	VMAXPS  Y11, y, Y11;                 \
	VPAND   Y15, y, y;                   \
	VPMAXUD y, Y12, Y12

// func loadTileAVX2(t *tile, l *ladder, src []byte)
TEXT ·loadTileAVX2(SB), NOSPLIT, $0-40
	MOVQ  t+0(FP), DI
	MOVQ  l+8(FP), BX
	MOVQ  src_base+16(FP), SI
	MOVQ  ladder_groupSize(BX), CX
	SHLQ  $2, CX                   // the bytes of a group
	LEAQ  (DI)(CX*8), R12          // past the last row
	MOVQ  DI, DX
	SPLAT($0x7fffffff, Y15)
	SPLAT($0xff800000, Y11)
	VPXOR Y10, Y10, Y10
	VPXOR Y12, Y12, Y12

transpose:
	LEAQ      (SI)(CX*1), R9
	LEAQ      (SI)(CX*2), R10
	LEAQ      (R9)(CX*2), R11
	PAIR(SI, X1, Y1); PAIR(R9, X2, Y2); PAIR(R10, X3, Y3); PAIR(R11, X4, Y4)
	VUNPCKLPS Y2, Y1, Y5
	VUNPCKHPS Y2, Y1, Y6
	VUNPCKLPS Y4, Y3, Y7
	VUNPCKHPS Y4, Y3, Y8
	VUNPCKLPD Y7, Y5, Y1
	VUNPCKHPD Y7, Y5, Y2
	VUNPCKLPD Y8, Y6, Y3
	VUNPCKHPD Y8, Y6, Y4
	ROW(Y1, 0); ROW(Y2, 32); ROW(Y3, 64); ROW(Y4, 96)
	ADDQ      $16, SI
	ADDQ      $128, DX
	CMPQ      DX, R12
	JB        transpose

	VSUBPS    Y10, Y11, Y1
	CMPB      ladder_biased(BX), $0
	JNE       spanned
	VANDPS    Y15, Y10, Y1
	VCMPPS    ABOVE, Y11, Y1, Y1
	VBLENDVPS Y1, Y10, Y11, Y1
	VPXOR     Y10, Y10, Y10

spanned:
	VMOVUPS      Y10, tile_origin(DI)
	VMOVUPS      Y1, tile_span(DI)
	VMOVUPS      Y12, tile_magnitude(DI)
	INVERSE(Y12, Y2, Y3)
	VBROADCASTSS ladder_emphasis(BX), Y3
	SPLAT($0x3f800000, Y4)
	VPXOR        Y5, Y5, Y5
	MOVQ         DI, DX

weigh:
	VPAND   tile_values(DX), Y15, Y1
	VMULPS  Y2, Y1, Y1
	CMPB    ladder_biased(BX), $0
	JNE     emphasize
	VMULPS  Y1, Y1, Y1

emphasize:
	VMULPS  Y3, Y1, Y1
	VADDPS  Y4, Y1, Y1
	VMOVUPS Y1, tile_weights(DX)
	VADDPS  Y1, Y5, Y5
	ADDQ    $32, DX
	CMPQ    DX, R12
	JB      weigh

	VMOVUPS Y5, tile_totalWeight(DI)
	VZEROUPPER
	RET

#define LADDER \
	MOVQ         ladder_groupSize(BX), CX; \
	MOVQ         ladder_uneven(BX), R8;    \
	VBROADCASTSS ladder_lowest(BX), Y14;   \
	VBROADCASTSS ladder_highest(BX), Y15

// PLACE puts values plus the bias Y12 in Y1. Y2 gets those times Y13, within the ladder.
#define PLACE(values) \
	VADDPS values, Y12, Y1; \
	VMULPS Y13, Y1, Y2;     \
	VMAXPS Y14, Y2, Y2;     \
	VMINPS Y15, Y2, Y2

// COMPARE makes Y0 a mask of whether Y2 reaches the bound that the code so far, Y3, selects.
#define COMPARE(step) \
	VPERMPS (unevenLevels_bounds+32*step)(R8), Y3, Y0; \
	VCMPPS  AT_LEAST, Y0, Y2, Y0

// APPEND makes Y0 the next bit of the code.
#define APPEND \
	VPADDD Y3, Y3, Y3; \
	VPSUBD Y0, Y3, Y3

// SEARCH leaves three bits of the code of Y2 in Y3, and the last as a mask in Y0.
#define SEARCH \
	VBROADCASTSS unevenLevels_bounds(R8), Y0; \
	VCMPPS       AT_LEAST, Y0, Y2, Y3;        \
	VPSRLD       $31, Y3, Y3;                 \
	COMPARE(1); APPEND;                       \
	COMPARE(2); APPEND;                       \
	COMPARE(3)

// ACCUMULATE adds the levels Y2 of the row at DX to the sums Y6 to Y10, and goes on to the next row.
#define ACCUMULATE(loop) \
	VMULPS Y11, Y2, Y0;              \
	VSUBPS Y0, Y1, Y1;               \
	VMULPS tile_weights(DX), Y2, Y3; \
	VMULPS tile_weights(DX), Y1, Y4; \
	VADDPS Y3, Y6, Y6;               \
	VMULPS Y2, Y3, Y3;               \
	VADDPS Y3, Y7, Y7;               \
	VADDPS Y4, Y8, Y8;               \
	VMULPS Y2, Y4, Y2;               \
	VADDPS Y2, Y9, Y9;               \
	VMULPS Y1, Y4, Y1;               \
	VADDPS Y1, Y10, Y10;             \
	ADDQ   $32, DX;                  \
	DECQ   CX;                       \
	JNZ    loop

// sum leaves in Y6 to Y10 the sums q, qq, r, rq and rr of the grid whose scale is Y11 and whose bias is Y12.
TEXT sum<>(SB), NOSPLIT, $0-0
	LADDER
	INVERSE(Y11, Y13, Y1)
	VPXOR   Y6, Y6, Y6
	VPXOR   Y7, Y7, Y7
	VPXOR   Y8, Y8, Y8
	VPXOR   Y9, Y9, Y9
	VPXOR   Y10, Y10, Y10
	MOVQ    DI, DX
	TESTQ   R8, R8
	JNZ     uneven

even:
	PLACE(tile_values(DX))
	VROUNDPS NEAREST_EVEN, Y2, Y2
	ACCUMULATE(even)
	RET

uneven:
	PLACE(tile_values(DX))
	SEARCH
	VPERMPS   unevenLevels_byParity(R8), Y3, Y2
	VPERMPS   (unevenLevels_byParity+32)(R8), Y3, Y3
	VBLENDVPS Y0, Y3, Y2, Y2
	ACCUMULATE(uneven)
	RET

// func measureTileAVX2(t *tile, l *ladder)
TEXT ·measureTileAVX2(SB), NOSPLIT, $0-16
	MOVQ    t+0(FP), DI
	MOVQ    l+8(FP), BX
	VMOVUPS tile_scale(DI), Y11
	VMOVUPS tile_bias(DI), Y12
	CALL    sum<>(SB)
	VMOVUPS Y6, tile_measuredQ(DI)
	VMOVUPS Y7, tile_measuredQQ(DI)
	VMOVUPS Y8, tile_measuredR(DI)
	VMOVUPS Y9, tile_measuredRQ(DI)
	VMOVUPS Y10, tile_loss(DI)
	VZEROUPPER
	RET

// KEEP stores the lanes of y that mask selects in a field of the tile.
#define KEEP(mask, y, field) \
	VMOVUPS   field(DI), Y0;   \
	VBLENDVPS mask, y, Y0, Y0; \
	VMOVUPS   Y0, field(DI)

// KEEP_FIT keeps a grid in those lanes of mask where its loss is the least so far.
#define KEEP_FIT(mask, scale, bias, pivot, loss) \
	VCMPPS BELOW, tile_loss(DI), loss, Y0; \
	VPAND  Y0, mask, mask;                 \
	KEEP(mask, scale, tile_fitScale);      \
	KEEP(mask, bias, tile_fitBias);        \
	KEEP(mask, pivot, tile_pivot);         \
	KEEP(mask, loss, tile_loss)

// func tryEndsAVX2(t *tile, l *ladder, low, perLevel float32, first bool)
TEXT ·tryEndsAVX2(SB), NOSPLIT, $0-25
	MOVQ         t+0(FP), DI
	MOVQ         l+8(FP), BX
	VBROADCASTSS perLevel+20(FP), Y11
	VBROADCASTSS low+16(FP), Y12
	VMULPS       tile_span(DI), Y11, Y11
	VMULPS       Y11, Y12, Y12
	VSUBPS       tile_origin(DI), Y12, Y12
	CMPB         first+24(FP), $0
	JEQ          summing
	VMOVUPS      Y11, tile_fitScale(DI)
	VMOVUPS      Y12, tile_fitBias(DI)
	VPXOR        Y1, Y1, Y1
	VMOVUPS      Y1, tile_pivot(DI)
	SPLAT($0x7f7fffff, Y1)
	VMOVUPS      Y1, tile_loss(DI)

summing:
	CALL  sum<>(SB)
	VPXOR Y15, Y15, Y15
	CMPB  ladder_biased(BX), $0
	JEQ   unbiased

	SPLAT($0x3f800000, Y1)
	VDIVPS  tile_totalWeight(DI), Y1, Y1
	VMULPS  Y1, Y8, Y2                   // meanR
	VMULPS  Y1, Y6, Y1                   // pivot
	VMULPS  Y1, Y6, Y3
	VSUBPS  Y3, Y7, Y3                   // spread
	VMULPS  Y1, Y8, Y4
	VSUBPS  Y4, Y9, Y4                   // slant
	VDIVPS  Y3, Y4, Y5                   // step
	SPLAT($0x37800000, Y14)
	VMULPS  Y7, Y14, Y14
	VCMPPS  ABOVE, Y14, Y3, Y14
	VSUBPS  Y2, Y12, Y3
	VMULPS  Y1, Y5, Y0
	VADDPS  Y0, Y3, Y3                   // moved
	VCMPPS  AT_LEAST, Y15, Y3, Y0
	VPAND   Y0, Y14, Y14                 // the lanes that keep a bias
	VMULPS  Y8, Y2, Y2
	VSUBPS  Y2, Y10, Y2
	VMULPS  Y5, Y4, Y4
	VSUBPS  Y4, Y2, Y2                   // loss
	VADDPS  Y11, Y5, Y5
	VMOVAPS Y14, Y13
	KEEP_FIT(Y13, Y5, Y3, Y1, Y2)

	VMULPS Y12, Y6, Y1
	VSUBPS Y1, Y9, Y9
	VMULPS tile_totalWeight(DI), Y12, Y1
	VSUBPS Y8, Y1, Y1
	VSUBPS Y8, Y1, Y1
	VMULPS Y12, Y1, Y1
	VADDPS Y1, Y10, Y10

unbiased:
	VDIVPS   Y7, Y9, Y5
	VMULPS   Y5, Y9, Y2
	VSUBPS   Y2, Y10, Y2
	VADDPS   Y11, Y5, Y5
	VPCMPEQD Y13, Y13, Y13
	CMPB     ladder_biased(BX), $0
	JEQ      keeping
	VCMPPS   ABOVE, Y15, Y5, Y13
	VPANDN   Y13, Y14, Y13

keeping:
	KEEP_FIT(Y13, Y5, Y15, Y15, Y2)
	VZEROUPPER
	RET

// FACTOR rounds y to an integer from Y2 to Y3, and puts that many of a unit in grid.
#define FACTOR(y, unit, grid) \
	VMAXPS       Y2, y, y;           \
	VMINPS       Y3, y, y;           \
	VROUNDPS     NEAREST_EVEN, y, y; \
	VBROADCASTSS unit(SI), grid;     \
	VMULPS       y, grid, grid

// func tryFactorsAVX2(t *tile, l *ladder, u *units, nudge float32, first bool)
TEXT ·tryFactorsAVX2(SB), NOSPLIT, $32-29
	MOVQ         t+0(FP), DI
	MOVQ         l+8(FP), BX
	MOVQ         u+16(FP), SI
	VBROADCASTSS units_least(SI), Y2
	VBROADCASTSS units_most(SI), Y3
	VBROADCASTSS units_perScale(SI), Y5
	VBROADCASTSS nudge+24(FP), Y1
	VMULPS       tile_fitScale(DI), Y5, Y5
	VADDPS       Y1, Y5, Y5
	FACTOR(Y5, units_scale, Y11)
	VPXOR        Y2, Y2, Y2
	VSUBPS       tile_fitScale(DI), Y11, Y4
	VMULPS       tile_pivot(DI), Y4, Y4
	VADDPS       tile_fitBias(DI), Y4, Y4
	VBROADCASTSS units_perBias(SI), Y1
	VMULPS       Y1, Y4, Y4
	FACTOR(Y4, units_bias, Y12)
	VMOVUPS      Y4, biasFactor-32(SP)      // sum spares only Y5.
	CALL         sum<>(SB)
	VMOVUPS      biasFactor-32(SP), Y4
	VCMPPS       BELOW, tile_loss(DI), Y10, Y1
	CMPB         first+28(FP), $0
	JEQ          keeping
	VPCMPEQD     Y1, Y1, Y1

keeping:
	KEEP(Y1, Y5, tile_scaleFactor)
	KEEP(Y1, Y4, tile_biasFactor)
	KEEP(Y1, Y10, tile_loss)
	VZEROUPPER
	RET

// This reads src, where a group's values lie in the order of its codes.
//
// func roundTileAVX2(t *tile, l *ladder, codes, src []byte)
TEXT ·roundTileAVX2(SB), NOSPLIT, $0-64
	MOVQ       t+0(FP), DI
	MOVQ       l+8(FP), BX
	LADDER
	MOVQ       codes_base+16(FP), DX
	MOVQ       src_base+40(FP), SI
	VMOVUPS    tile_scale(DI), Y11
	INVERSE(Y11, Y10, Y1)
	VCVTPS2DQ  Y14, Y9
	XORL       R9, R9                // the group

group:
	VMOVD        R9, X0
	VPBROADCASTD X0, Y0
	VPERMPS      Y10, Y0, Y13
	VBROADCASTSS tile_bias(DI)(R9*4), Y12
	MOVQ         CX, R10

eight:
	PLACE((SI))
	TESTQ     R8, R8
	JNZ       uneven
	VCVTPS2DQ Y2, Y3
	VPSUBD    Y9, Y3, Y3
	JMP       store

uneven:
	SEARCH
	APPEND

store:
	VEXTRACTI128 $1, Y3, X0
	VPACKUSDW    X0, X3, X3
	VPACKUSWB    X3, X3, X3
	VMOVQ        X3, (DX)
	ADDQ         $32, SI
	ADDQ         $8, DX
	SUBQ         $8, R10
	JNZ          eight
	INCL         R9
	CMPL         R9, $const_tileGroups
	JB           group
	VZEROUPPER
	RET

// The runs are taken from the last, each pushing those before it to higher bits.
//
// func interleaveAVX2(dst, codes []byte, shift, width int)
TEXT ·interleaveAVX2(SB), NOSPLIT, $0-64
	MOVQ         dst_base+0(FP), DI
	MOVQ         dst_len+8(FP), DX
	MOVQ         codes_base+24(FP), SI
	VMOVQ        shift+48(FP), X1
	MOVQ         width+56(FP), CX
	VMOVQ        CX, X2
	MOVL         $1, AX
	SHLL         CX, AX
	DECL         AX
	VMOVD        AX, X3
	VPBROADCASTB X3, X3
	BSFL         CX, CX
	LEAQ         (DX*8), BX
	SHRQ         CX, BX                // the bytes of all runs
	LEAQ         (DI)(DX*1), R8

sixteen:
	VPXOR X4, X4, X4
	MOVQ  BX, AX

run:
	SUBQ    DX, AX
	VMOVDQU (SI)(AX*1), X5
	VPSRLQ  X1, X5, X5
	VPAND   X3, X5, X5
	VPSLLQ  X2, X4, X4
	VPOR    X5, X4, X4
	JNZ     run
	VMOVDQU X4, (DI)
	ADDQ    $16, SI
	ADDQ    $16, DI
	CMPQ    DI, R8
	JB      sixteen
	RET
