package fs_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"ztfs/fs"
)

// This is what `ztfs convert` does.
func ExampleConvert() {
	dir, err := os.MkdirTemp("", "ztfs-example-")
	if err != nil {
		log.Panic(err)
	}
	defer os.RemoveAll(dir)

	report, err := fs.Convert(context.Background(), fs.Options{
		Source: "../formats/testdata/matrix", Output: filepath.Join(dir, "half.safetensors"),
		Settings: fs.Settings{DType: "float16"}, Log: log.Default(),
	}, func(_, _ int64) {})
	if err != nil {
		log.Panic(err)
	}
	fmt.Println(filepath.Base(report.File), report.Tensors)
	// Output: half.safetensors 1
}
