package mmapio_test

import (
	"fmt"
	"log"

	"ztfs/mmapio"
)

// Sources wrap one another, and nothing is read until the outermost is.
func ExampleJoin() {
	stored := mmapio.Bytes([]byte("old header|weights"))
	file := mmapio.Join(mmapio.Bytes([]byte("new|")), mmapio.Slice(stored, 11, 7))

	content, err := mmapio.ReadAll(file)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(file.Size(), string(content))
	// Output: 11 new|weights
}
