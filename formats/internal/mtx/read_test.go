package mtx

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"fmt"
	"math"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/stretchr/testify/require"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/internal/modeltest"
	"ztfs/mmapio"
)

const (
	banner = "%%MatrixMarket matrix "
	clean  = banner + "coordinate real general\n%a note\n2 3 3\n1 1 1.5\n2 3 -2e-100\n1 2 4\n"
)

func mustRead(t testing.TB, text string) *model.Container {
	t.Helper()
	require.True(t, detect([]byte(text[:min(len(text), 4096)]), mmapio.Bytes([]byte(text))))
	c, err := modeltest.Read(t, Format, []byte(text))
	require.NoError(t, err)
	return c
}

func decode[T any](t testing.TB, src mmapio.Source) []T {
	t.Helper()
	var zero T
	values := make([]T, int(src.Size())/binary.Size(zero))
	_, err := binary.Decode(modeltest.Bytes(t, src), binary.LittleEndian, values)
	require.NoError(t, err)
	return values
}

// elements returns the matrix of c in rows, and fails if a cell is listed twice.
func elements(t testing.TB, c *model.Container) []complex128 {
	t.Helper()
	matrix, data := c.Tensors[0], modeltest.Bytes(t, c.Tensors[0].Data())
	count := len(data) / matrix.DType().Block().Bytes
	floats, values := make([]float64, 2*count), make([]complex128, count)
	require.True(t, convert.Widen(matrix.DType(), floats, data))
	for i := range values {
		if values[i] = complex(floats[i], 0); matrix.DType() == convert.Complex128 {
			values[i] = complex(floats[2*i], floats[2*i+1])
		}
	}
	if matrix.Plain() {
		return values
	}
	coords := decode[int64](t, matrix.Part("coords").Data)
	dense := make([]complex128, matrix.Shape[0]*matrix.Shape[1])
	seen := make([]bool, len(dense))
	for i, value := range values {
		cell := coords[i]*matrix.Shape[1] + coords[count+i]
		if seen[cell] {
			t.Fatalf("cell %d is listed twice", cell)
		}
		dense[cell], seen[cell] = value, true
	}
	return dense
}

func gzipped(text string) string {
	var stored bytes.Buffer
	w := gzip.NewWriter(&stored)
	_, _ = w.Write([]byte(text))
	_ = w.Close()
	return stored.String()
}

func asUTF16(text string, order binary.ByteOrder) string {
	encoded, _ := binary.Append(nil, order, utf16.Encode([]rune("\ufeff"+text)))
	return string(encoded)
}

var kinds = map[string][]complex128{
	"coordinate real general\n2 3 2\n1 3 1.5\n2 1 -2\n":                {0, 0, 1.5, -2, 0, 0},
	"coordinate real general\n1 2 0\n":                                 {0, 0},
	"coordinate double\n1 2 4\n1 2 1\n1 1 5\n1 2 2\n1 2 4\n":           {5, 7},
	"coordinate pattern symmetric\n2 2 2\n1 1\n2 1\n":                  {1, 1, 1, 0},
	"coordinate integer symmetric\n2 2 3\n2 1 3\n1 2 4\n2 2 1\n":       {0, 7, 7, 1},
	"coordinate integer skew-symmetric\n2 2 1\n1 2 3\n":                {0, 3, -3, 0},
	"coordinate complex hermitian\n2 2 2\n1 1 5 0\n2 1 1 2\n":          {5, 1 - 2i, 1 + 2i, 0},
	"array real general\n2 3\n1\n2\n3\n4\n5\n6\n":                      {1, 3, 5, 2, 4, 6},
	"array real general\n0 3\n":                                        {},
	"array unsigned-integer general\n1 1\n18446744073709551615\n":      {math.MaxUint64},
	"array integer symmetric\n3 3\n1\n2\n3\n4\n5\n6\n":                 {1, 2, 3, 2, 4, 5, 3, 5, 6},
	"array real skew-symmetric\n3 3\n1\n2\n3\n":                        {0, -1, -2, 1, 0, -3, 2, 3, 0},
	"array real skew-symmetric\n1 1\n":                                 {0},
	"array complex hermitian\n2 2\n1 0\n2 3\n4 0\n":                    {1, 2 - 3i, 2 + 3i, 4},
	"array complex skew-symmetric\n2 2\n2 3\n":                         {0, -2 - 3i, 2 + 3i, 0},
	"coordinate complex symmetric\n2 2 2\n2 1 1 2\n% aside\n2 2 0 1\n": {0, 1 + 2i, 1 + 2i, 1i},
}

func TestEveryKindReadsAndIsWrittenBack(t *testing.T) {
	for text, want := range kinds {
		c := mustRead(t, banner+text)
		require.Equal(t, want, elements(t, c), text)
		again := mustRead(t, string(modeltest.Write(t, Format, c, model.Options{})))
		modeltest.RequireSameTensors(t, c.Tensors, again.Tensors)
		require.Equal(t, c.Metadata, again.Metadata)
	}
}

func TestFilesAsPeopleSaveThemReadLikeCleanOnes(t *testing.T) {
	want := mustRead(t, clean)
	require.Equal(t, `{"field": "real", "symmetry": "general", "comments": "a note"}`, string(model.AppendJSON(nil, want.Metadata)))
	replace := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(clean) }
	for name, text := range map[string]string{
		"letter case":      replace("MatrixMarket", "matrixmarket", "real general", "REAL General"),
		"one percent sign": clean[1:],
		"CRLF":             replace("\n", "\r\n"),
		"CR":               replace("\n", "\r"),
		"blank lines":      "\n" + replace("\n", "\n \n\n"),
		"no last newline":  strings.TrimSpace(clean),
		"tabs and indents": replace("\n1 1 ", "\n  1\t1\t", "2 3 3", "\t2  3\u00a03 "),
		"byte order mark":  "\ufeff" + clean + "\x1a",
		"Fortran":          replace("1.5", "+.15D+01", "-2e-100", "-0.2-099", " 4", " 4.q0"),
		"floats as counts": replace("1 2 4", "1.0 2.000e+00 4"),
		"end of line note": replace("1.5", "1.5% first"),
		"UTF-16LE":         asUTF16(clean, binary.LittleEndian),
		"UTF-16BE":         asUTF16(clean, binary.BigEndian),
		"UTF-16 and echo":  asUTF16(clean, binary.LittleEndian) + "\n",
		"gzip":             gzipped(clean),
		"gzip in members":  gzipped(clean[:50]) + gzipped(clean[50:]),
	} {
		t.Run(name, func(t *testing.T) {
			got := mustRead(t, text)
			modeltest.RequireSameTensors(t, want.Tensors, got.Tensors)
			require.Equal(t, want.Metadata, got.Metadata)
		})
	}
}

func TestMistakesAreRefusedWithTheirLine(t *testing.T) {
	const reals = "coordinate real general\n2 2 1\n"
	for text, want := range map[string]string{
		"coordinates real general\n":                                          "line 1: the banner",
		"coordinate quaternion general\n":                                     `line 1: the field "quaternion"`,
		"coordinate real upper\n":                                             `line 1: the symmetry "upper"`,
		"array pattern general\n":                                             "line 1: a dense array",
		"array real general\n%\n":                                             "ends on line 2, before the size line",
		"coordinate real general\n\n2 2\n":                                    "line 3: the size line",
		"array real general\n-2 2\n":                                          `line 2: the size "-2" is negative`,
		"array real symmetric\n2 3\n":                                         "line 2: a symmetric matrix must be square",
		"array real general\n4000000000 4000000000\n":                         "line 2: shape",
		"array real general\n100000 100000\n1\n":                              "line 3, after 1 of 10000000000 entries",
		"array real general\n2 2\n1 2\n3 4\n":                                 "line 3: the count of numbers is 2",
		"coordinate integer general\n2 2 1\n1 1 1.5\n":                        `line 3: "1.5" is not a whole number`,
		"array integer general\n1 1\n9223372036854775808\n":                   "line 3: \"9223372036854775808\" is too large",
		"coordinate integer general\n1 1 2\n1 1 9223372036854775807\n1 1 1\n": "line 4: the entries for this cell",
		reals + "0 1 1\n":                                                     "line 3: the row 0 is outside 1 to 2",
		reals + "\r\n1 3 1\n":                                                 "line 4: the column 3 is outside 1 to 2",
		reals + "1 1\n":                                                       "line 3: the count of numbers is 2",
		reals + "1 1 1,5\n":                                                   `line 3: "1,5" is not a number (the decimal mark`,
		reals + "1 1 1-2\n":                                                   `line 3: "1-2" is not a number`,
		reals + "1 1 1e999\n":                                                 `line 3: "1e999" is too large`,
		reals + "1 1 1\n2 2 2\n":                                              "line 4: there are more entries",
		reals + strings.Repeat("1", 2*blockSize):                              "line 3: its length exceeds",
	} {
		_, err := modeltest.Read(t, Format, []byte(banner+text))
		require.ErrorContains(t, err, want)
	}
}

func TestADamagedGzipStreamIsRefused(t *testing.T) {
	stored := []byte(gzipped(clean))
	_, err := modeltest.Read(t, Format, stored[:len(stored)-14])
	require.ErrorContains(t, err, "cut off")
	stored[len(stored)-5]++
	_, err = modeltest.Read(t, Format, stored)
	require.ErrorContains(t, err, "checksum")
}

func TestLinesAndRepeatsAreFollowedAcrossBlocks(t *testing.T) {
	const size, entries = 50, 10_000
	text := fmt.Appendf(nil, "%scoordinate integer skew-symmetric\r\n%d %d %d\r\n", banner, size, size, entries)
	want := make([]complex128, size*size)
	for i := range entries {
		row := i * 7 % size
		col := (row + 1 + i%(size-1)) % size
		text = fmt.Appendf(text, "%d %d %80d\r\n", row+1, col+1, i)
		want[row*size+col] += complex(float64(i), 0)
		want[col*size+row] -= complex(float64(i), 0)
	}
	require.Greater(t, len(text), 3*blockSize)
	require.Equal(t, want, elements(t, mustRead(t, gzipped(string(text)))))
	_, err := modeltest.Read(t, Format, append(text, "oops"...))
	require.ErrorContains(t, err, fmt.Sprintf("line %d:", entries+3))
}

func TestALateEntryIsAddedToOneAmongSortedBlocks(t *testing.T) {
	const size = 100
	text := fmt.Appendf(nil, "%scoordinate real general\n%d %d %d\n", banner, size, size, size*size+1)
	want := make([]complex128, size*size)
	for i := range want {
		text, want[i] = fmt.Appendf(text, "%d %d %80d\n", i/size+1, i%size+1, i), complex(float64(i), 0)
	}
	require.Greater(t, len(text), 3*blockSize)
	want[2] += 0.5
	c := mustRead(t, string(text)+"1 3 0.5")
	require.EqualValues(t, 8*size*size, c.Tensors[0].Parts[0].Data.Size())
	require.Equal(t, want, elements(t, c))
}

func TestAnArrayIsGatheredAcrossBlocks(t *testing.T) {
	const size = 130
	text := fmt.Appendf(nil, "%sarray complex skew-symmetric\n%d %d\n", banner, size, size)
	for col := range size {
		for row := col + 1; row < size; row++ {
			text = fmt.Appendf(text, "%20d %20d\n", row, col)
		}
	}
	require.Greater(t, len(text), blockSize)
	for i, got := range elements(t, mustRead(t, string(text))) {
		var want complex128
		if row, col := float64(i/size), float64(i%size); row > col {
			want = complex(row, col)
		} else if row < col {
			want = -complex(col, row)
		}
		if got != want {
			t.Fatalf("element %d is %v, not %v", i, got, want)
		}
	}
}

func FuzzRead(f *testing.F) {
	seeds := [][]byte{[]byte(gzipped(clean)), []byte(asUTF16(clean, binary.LittleEndian))}
	for text := range kinds {
		seeds = append(seeds, []byte(banner+text))
	}
	modeltest.Fuzz(f, Format, seeds...)
}

func BenchmarkOpen(b *testing.B) {
	const entries = 500_000
	text := fmt.Appendf(nil, "%scoordinate real general\n%d %[2]d %[2]d\n", banner, entries)
	for i := range entries {
		text = fmt.Appendf(text, "%d %d %.16e\n", i+1, i*31%entries+1, math.Sin(float64(i)))
	}
	b.SetBytes(int64(len(text)))
	for b.Loop() {
		_, err := modeltest.Read(b, Format, text)
		require.NoError(b, err)
	}
}
