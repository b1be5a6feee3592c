// What the dequantizers share. Each works out 32 signed codes at a time in Y1,
// and turns them into a run of 32 floats. The frame holds the codes, because
// widening them from memory needs no shuffles, and a block's 16 group scales
// and biases.

#define SCALES 32
#define BIASES 96

// HALF fills y with the float16 at an address.
#define HALF(address, y) \
	VPBROADCASTW address, X0; \
	VCVTPH2PS    X0, y

// FACTORS stores the eight integers of y, times factor, at an offset in the frame.
#define FACTORS(y, factor, offset) \
	VCVTDQ2PS y, y;         \
	VMULPS    factor, y, y; \
	VMOVUPS   y, (offset)(SP)

// The ways to finish a product in Y0, with the bias or minimum in Y3.
#define AS_IS
#define LESS_BIAS    VSUBPS Y3, Y0, Y0
#define PLUS_MINIMUM VADDPS Y3, Y0, Y0

// EIGHT writes eight codes times the scale in Y2.
#define EIGHT(codes, FINISH, out) \
	VPMOVSXBD codes, Y0;  \
	VCVTDQ2PS Y0, Y0;     \
	VMULPS    Y2, Y0, Y0; \
	FINISH;               \
	VMOVUPS   Y0, (out)(DI)

// GROUP writes one half of the codes in the frame, as group n of the block.
#define GROUP(half, n, FINISH) \
	EIGHT((16*half)(SP), FINISH, 64*(n)); \
	EIGHT((16*half+8)(SP), FINISH, 64*(n)+32)

// RUN writes the codes in Y1 as run n of the block.
#define RUN(n, FINISH) \
	VMOVDQU Y1, (SP);        \
	GROUP(0, 2*(n), FINISH); \
	GROUP(1, 2*(n)+1, FINISH)
