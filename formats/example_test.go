package formats_test

import (
	"context"
	"fmt"
	"log"

	"ztfs/formats"
	"ztfs/mmapio"
)

// A folder means the model that its loader would take from it.
func ExampleOpen() {
	cache := mmapio.NewCache(16<<20, "")
	defer cache.Close()
	opened, err := formats.Open(context.Background(), mmapio.Local("testdata"), "matrix", cache)
	if err != nil {
		log.Panic(err)
	}
	defer opened.Close()
	fmt.Println(opened.Format.Name, opened.Tensors[0].Name, opened.Tensors[0].Shape)
	// Output: mtx matrix [2 2]
}
