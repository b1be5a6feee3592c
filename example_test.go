package ztfs_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"io/fs"
	"log"
	"os"
	"os/exec"
	"path/filepath"

	"ztfs"
)

// sampleModel writes a safetensors file with one bfloat16 tensor, and returns its path.
func sampleModel() (path string, remove func()) {
	const header = `{"weight": {"dtype": "BF16", "shape": [2, 2], "data_offsets": [0, 8]}}`
	file := append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header+"\x80\x3f\x00\x40\x40\x40\x00\xbf"...)
	dir, err := os.MkdirTemp("", "ztfs-example-")
	check(err)
	path = filepath.Join(dir, "model.safetensors")
	check(os.WriteFile(path, file, 0o600))
	return path, func() { os.RemoveAll(dir) }
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func ExampleOpen() {
	path, remove := sampleModel()
	defer remove()

	model, err := ztfs.Open(path)
	check(err)
	defer model.Close()
	for _, tensor := range model.Tensors() {
		fmt.Println(tensor.Name(), tensor.DType(), tensor.Shape())
	}
	// Output: weight bfloat16 [2 2]
}

func ExampleTensor_As() {
	path, remove := sampleModel()
	defer remove()
	model, err := ztfs.Open(path)
	check(err)
	defer model.Close()

	stored, err := model.Tensor("weight")
	check(err)
	wide, err := stored.As("float32")
	check(err)
	data, err := wide.Data()
	check(err)
	values := make([]float32, data.Size()/4)
	check(binary.Read(data, binary.LittleEndian, values))
	fmt.Println(values)
	// Output: [1 2 3 -0.5]
}

func ExampleConvert() {
	path, remove := sampleModel()
	defer remove()

	dest := filepath.Join(filepath.Dir(path), "half.gguf")
	steps := map[string][]string{"dtype": {"float16"}, "rename": {"s/^/output./"}}
	check(ztfs.Convert(context.Background(), path, dest, ztfs.ConvertOptions{Steps: steps}))

	model, err := ztfs.Open(dest)
	check(err)
	defer model.Close()
	fmt.Println(model.Tensors()[0].Name(), model.Tensors()[0].DType())
	// Output: output.weight float16
}

func ExampleContainer_FS() {
	path, remove := sampleModel()
	defer remove()
	model, err := ztfs.Open(path)
	check(err)
	defer model.Close()

	arrays, err := fs.Glob(model.FS(), ".npy/*")
	check(err)
	row, err := fs.ReadFile(model.FS(), ".as/float32/.slice/0/weight.bin")
	check(err)
	fmt.Printf("%s\n% x\n", arrays, row)
	// Output:
	// [.npy/weight.npy]
	// 00 00 80 3f 00 00 00 40
}

func ExampleContainer_Mount() {
	path, remove := sampleModel()
	defer remove()
	model, err := ztfs.Open(path)
	check(err)
	defer model.Close()

	dir := filepath.Join(filepath.Dir(path), "mounted")
	mount, err := model.Mount(dir)
	check(err)
	defer mount.Close()
	listing, err := exec.Command("env", "LC_ALL=C", "ls", dir).Output()
	check(err)
	fmt.Print(string(listing))
}
