// What the dequantizers share. Each works out 32 signed codes at a time in Y1,
// and turns them into a run of 32 floats. The frame holds the codes, because a
// load copies them to both halves of a register faster than a permutation does,
// and a block's 16 group scales and biases.

#define SCALES 32
#define BIASES 96

// HALF fills y with the float16 at an address.
#define HALF(address, y) \
	VPBROADCASTW address, X0; \
	VCVTPH2PS    X0, y

// BLOCK_SCALE fills Y2 with the float16 at an address, made up for what GROUP does to the codes. That is exact.
#define BLOCK_SCALE(address) \
	HALF(address, Y2); \
	VMULPS ·topByteUnit(SB), Y2, Y2

// FACTORS stores the eight integers of y, times factor, at an offset in the frame.
#define FACTORS(y, factor, offset) \
	VCVTDQ2PS y, y;         \
	VMULPS    factor, y, y; \
	VMOVUPS   y, (offset)(SP)

// The ways to finish a product in Y0, with the bias or minimum in Y3.
#define AS_IS
#define LESS_BIAS    VSUBPS Y3, Y0, Y0
#define PLUS_MINIMUM VADDPS Y3, Y0, Y0

// EIGHT writes the integers in Y0 times the scale in Y2.
#define EIGHT(FINISH, out) \
	VCVTDQ2PS Y0, Y0;     \
	VMULPS    Y2, Y0, Y0; \
	FINISH;               \
	VMOVUPS   Y0, (out)(DI)

// GROUP writes 16 codes as group n of the block. It moves each code to the top
// byte of a word, which on Zen is a quarter faster than extending its sign.
#define GROUP(codes, n, FINISH) \
	VBROADCASTI128 codes, Y1;                  \
	PREFETCHT0     (AHEAD+64*(n))(DI);         \
	VPSHUFB        ·toTopBytes(SB), Y1, Y0;    \
	EIGHT(FINISH, 64*(n));                     \
	VPSHUFB        ·toTopBytes+32(SB), Y1, Y0; \
	EIGHT(FINISH, 64*(n)+32)

// RUN writes the codes in Y1 as run n of the block.
#define RUN(n, FINISH) \
	VMOVDQU    Y1, (SP);         \
	PREFETCHT0 (AHEAD+32*n)(SI); \
	GROUP((SP), 2*n, FINISH);    \
	GROUP(16(SP), 2*n+1, FINISH)
