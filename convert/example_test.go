package convert_test

import (
	"encoding/binary"
	"fmt"
	"math"

	"ztfs/convert"
)

func ExampleNew() {
	converter, _ := convert.New(convert.BFloat16, convert.Float32)
	narrow := []byte{0x80, 0x3f, 0x00, 0xbf}
	wide := make([]byte, 8)
	converter.Convert(wide, narrow)
	for i := 0; i < len(wide); i += 4 {
		fmt.Println(math.Float32frombits(binary.LittleEndian.Uint32(wide[i:])))
	}
	// Output:
	// 1
	// -0.5
}
