// What the AVX2 kernels share. SI walks src up to DX, and DI walks dst.
// AX and Y0 are scratch in every macro.

// AHEAD is how many bytes early memory is asked for. The processor's own prefetching stops at each page.
#define AHEAD 1024

// LOOP and NEXT enclose the body of a kernel, which may run no times.
#define LOOP \
	MOVQ dst_base+0(FP), DI;  \
	MOVQ src_base+24(FP), SI; \
	MOVQ src_len+32(FP), DX;  \
	ADDQ SI, DX;              \
	JMP  test;                \
	PCALIGN $32;              \
loop:

#define NEXT(srcBytes, dstBytes) \
	ADDQ $(srcBytes), SI; \
	ADDQ $(dstBytes), DI; \
test:                     \
	CMPQ SI, DX;          \
	JB   loop;            \
done:                     \
	VZEROUPPER

// SPLAT fills y with a 32-bit value.
#define SPLAT(value, y) \
	MOVL         value, AX; \
	VMOVD        AX, X0;    \
	VPBROADCASTD X0, y

// COUNTS loads eight shift counts, given as bytes, the first one lowest.
#define COUNTS(bytes, y) \
	MOVQ      bytes, AX; \
	VMOVQ     AX, X0;    \
	VPMOVZXBD X0, y

// FIELD keeps the bits of x that mask selects after a shift to the right.
#define FIELD(shift, mask, x, y) \
	VPSRLD $(shift), x, y; \
	VPAND  mask, y, y
