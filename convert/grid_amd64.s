//go:build !noasm

#include "go_asm.h"
#include "textflag.h"
#include "kernels_amd64.h"

// The twin of scanGrid. BX is the grid, SI the run and DI the probe.

// These shuffles spread the costs of a coordinate's levels, which are the bytes of a word, over a table.
DATA byEntryLow<>+0(SB)/8, $0x0302010003020100
DATA byEntryLow<>+8(SB)/8, $0x0302010003020100
GLOBL byEntryLow<>(SB), RODATA|NOPTR, $16

DATA byEntryHigh<>+0(SB)/8, $0x0101010100000000
DATA byEntryHigh<>+8(SB)/8, $0x0303030302020202
GLOBL byEntryHigh<>(SB), RODATA|NOPTR, $16

// ERROR puts in y the errors of a level, given the values Y13, the weights Y14 and the scale Y15.
// Y12 keeps the least.
#define ERROR(level, y) \
	VBROADCASTSS (grid_levels+4*level)(BX), y; \
	VMULPS       Y15, y, y;                    \
	VSUBPS       y, Y13, y;                    \
	VMULPS       y, y, y;                      \
	VMULPS       Y14, y, y;                    \
	VMINPS       y, Y12, Y12

// COST turns errors into units above the least, given perUnit in Y13 and the bound in Y14.
#define COST(y) \
	VSUBPS    Y12, y, y; \
	VMULPS    Y13, y, y; \
	VMINPS    Y14, y, y; \
	VCVTPS2DQ y, y

// MERGE makes the costs y a byte of each word of words.
#define MERGE(y, byte, words) \
	COST(y);               \
	VPSLLD $(8*byte), y, y; \
	VPOR   y, words, words

// PAIRS fills a table with the sums for the coordinates in Y9 and Y10 that word selects.
#define PAIRS(word, table) \
	VPSHUFD  $(0x55*word), Y9, Y0;     \
	VPSHUFD  $(0x55*word), Y10, table; \
	VPSHUFB  Y11, Y0, Y0;              \
	VPSHUFB  Y12, table, table;        \
	VPADDUSB Y0, table, table

// BEST stores the least cost of a half, and the first point that has it. The words of
// low and high have a cost above the number of a row, for the first eight lanes and the last.
#define BEST(low, high, half) \
	VPMINUW      low, high, X0;  \
	VPHMINPOSUW  X0, X0;         \
	VMOVD        X0, AX;         \
	VPBROADCASTW X0, X0;         \
	VPCMPEQW     X0, low, low;   \
	VPCMPEQW     X0, high, high; \
	VPACKSSWB    high, low, X0;  \
	VPMOVMSKB    X0, CX;         \
	BSFL         CX, CX;         \
	MOVBLZX      AX, DX;         \
	ANDL         $0xff00, AX;    \
	SHLL         $8, AX;         \
	SHLL         $4, DX;         \
	ORL          CX, AX;         \
	ORL          DX, AX;         \
	MOVL         AX, (probe_best+4*half)(DI)

// func scanGridAVX2(codebook *grid, r *run, p *probe)
TEXT ·scanGridAVX2(SB), NOSPLIT, $0-24
	MOVQ         codebook+0(FP), BX
	MOVQ         r+8(FP), SI
	MOVQ         p+16(FP), DI
	VBROADCASTSS probe_bias(DI), Y13
	VADDPS       run_values(SI), Y13, Y13
	VMOVUPS      run_weights(SI), Y14
	VBROADCASTSS probe_scale(DI), Y15
	SPLAT($0x7f7fffff, Y12)
	ERROR(0, Y1); ERROR(1, Y2); ERROR(2, Y3)
	CMPB         grid_fourWide(BX), $0
	JEQ          floor
	ERROR(3, Y4); ERROR(4, Y5); ERROR(5, Y6); ERROR(6, Y7); ERROR(7, Y8)

floor:
	VEXTRACTF128 $1, Y12, X9
	VADDPS       X9, X12, X9
	VPSHUFD      $0x0e, X9, X10
	VADDPS       X10, X9, X9
	VPSHUFD      $0x01, X9, X10
	VADDSS       X10, X9, X9
	VMOVSS       X9, probe_floor(DI)
	VUCOMISS     probe_limit(DI), X9
	JCC          done

	VBROADCASTSS probe_perUnit(DI), Y13
	SPLAT($0x437f0000, Y14)               // saturated
	COST(Y1); MERGE(Y2, 1, Y1); MERGE(Y3, 2, Y1)
	CMPB         grid_fourWide(BX), $0
	JEQ          pairs
	MERGE(Y4, 3, Y1)
	COST(Y5); MERGE(Y6, 1, Y5); MERGE(Y7, 2, Y5); MERGE(Y8, 3, Y5)
	VPUNPCKHDQ   Y5, Y1, Y3
	VPUNPCKLDQ   Y5, Y1, Y1
	VMOVDQA      Y1, Y2
	VMOVDQA      Y3, Y4
	JMP          scan

pairs:
	VPERMQ         $0x44, Y1, Y9
	VPERMQ         $0xee, Y1, Y10
	VBROADCASTI128 byEntryLow<>(SB), Y11
	VBROADCASTI128 byEntryHigh<>(SB), Y12
	PAIRS(0, Y1); PAIRS(1, Y2); PAIRS(2, Y3); PAIRS(3, Y4)

	// The tables are Y1 to Y4. Each lane keeps its least cost in Y5, and the row of that in Y6.
	// Y7 counts rows from the last, so that the first of equals wins.
scan:
	MOVQ         grid_rows(BX), SI
	MOVQ         (grid_rows+8)(BX), CX
	VMOVD        CX, X7
	VPBROADCASTB X7, Y7
	SHLQ         $7, CX
	VPCMPEQB     Y8, Y8, Y8
	VMOVDQA      Y8, Y5
	PCALIGN      $32

row:
	VPSHUFB   -128(SI)(CX*1), Y1, Y9
	VPSHUFB   -96(SI)(CX*1), Y2, Y10
	VPSHUFB   -64(SI)(CX*1), Y3, Y11
	VPSHUFB   -32(SI)(CX*1), Y4, Y12
	VPADDB    Y8, Y7, Y7
	VPADDUSB  Y10, Y9, Y9
	VPADDUSB  Y12, Y11, Y11
	VPADDUSB  Y11, Y9, Y9
	VPMINUB   Y9, Y5, Y5
	VPCMPEQB  Y9, Y5, Y9
	VPBLENDVB Y9, Y7, Y6, Y6
	SUBQ      $128, CX
	JNZ       row

	VPUNPCKLBW   Y5, Y6, Y1
	VPUNPCKHBW   Y5, Y6, Y2
	VEXTRACTI128 $1, Y1, X3
	VEXTRACTI128 $1, Y2, X4
	BEST(X1, X2, 0)
	BEST(X3, X4, 1)

done:
	VZEROUPPER
	RET
