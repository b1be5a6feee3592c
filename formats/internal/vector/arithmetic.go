package vector

import "encoding/binary"

// Op is an arithmetic operation.
type Op int

// The operations.
const (
	Add Op = iota
	Subtract
	Multiply
	Divide
)

// Apply sets x[i] to x[i] op operands[i/run].
func (op Op) Apply(x, operands []float32, run int) {
	if len(x) > 0 {
		fastest.apply(op, x, operands[:(len(x)-1)/run+1:len(operands)], run)
	}
}

func apply(op Op, x, operands []float32, run int) {
	for _, operand := range operands {
		part := x[:min(run, len(x))]
		for i := range part {
			switch op {
			case Add:
				part[i] += operand
			case Subtract:
				part[i] -= operand
			case Multiply:
				part[i] *= operand
			case Divide:
				part[i] /= operand
			}
		}
		x = x[len(part):]
	}
}

// Gather sets dst[i] to the value whose position is the i-th int32 of index. A
// position outside values, which is not empty, takes the last.
func Gather(dst, values []float32, index []byte) {
	_ = values[0]
	fastest.gather(dst, values, index[:4*len(dst):len(index)])
}

func gather(dst, values []float32, index []byte) {
	for i := range dst {
		dst[i] = values[min(binary.LittleEndian.Uint32(index[4*i:]), uint32(len(values)-1))]
	}
}

// Mix sets dst[i] to the sum of weights[k] * terms[k][i], computed in float64.
// There is at least one term, and dst may be one of them.
func Mix(dst []float32, terms [][]float32, weights []float64) {
	_ = terms[0]
	for _, term := range terms {
		_ = term[:len(dst):len(term)]
	}
	fastest.mix(dst, terms, weights[:len(terms)])
}

func mix(dst []float32, terms [][]float32, weights []float64) { mixFrom(0, dst, terms, weights) }

func mixFrom(first int, dst []float32, terms [][]float32, weights []float64) {
	for i := first; i < len(dst); i++ {
		sum := float64(weights[0] * float64(terms[0][i]))
		for k := 1; k < len(terms); k++ {
			sum += float64(weights[k] * float64(terms[k][i]))
		}
		dst[i] = float32(sum)
	}
}

// AddProduct adds to dst[i] scale times the sum of left[k] * right[k*stride+i].
func AddProduct(dst, left, right []float32, stride int, scale float32) {
	if len(left) > 0 {
		fastest.addProduct(dst, left, right[:(len(left)-1)*stride+len(dst):len(right)], stride, scale)
	}
}

func addProduct(dst, left, right []float32, stride int, scale float32) {
	var room [256]float32
	for ; len(dst) > 0; dst, right = dst[min(len(dst), len(room)):], right[min(len(dst), len(room)):] {
		sums := room[:min(len(dst), len(room))]
		clear(sums)
		for k, factor := range left {
			for i, value := range right[k*stride:][:len(sums)] {
				sums[i] += float32(factor * value)
			}
		}
		for i, sum := range sums {
			dst[i] += float32(sum * scale)
		}
	}
}
