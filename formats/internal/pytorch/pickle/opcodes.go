package pickle

import (
	"math"
	"math/big"
	"math/bits"
	"slices"
)

// The opcodes, under the names that Python's pickletools gives them.
const (
	opMark           = '('
	opEmptyTuple     = ')'
	opStop           = '.'
	opPop            = '0'
	opPopMark        = '1'
	opBinBytes       = 'B'
	opShortBinBytes  = 'C'
	opBinFloat       = 'G'
	opInt            = 'I'
	opBinInt         = 'J'
	opBinInt1        = 'K'
	opLong           = 'L'
	opBinInt2        = 'M'
	opNone           = 'N'
	opBinPersID      = 'Q'
	opReduce         = 'R'
	opBinString      = 'T'
	opShortBinString = 'U'
	opBinUnicode     = 'X'
	opEmptyList      = ']'
	opAppend         = 'a'
	opBuild          = 'b'
	opGlobal         = 'c'
	opAppends        = 'e'
	opBinGet         = 'h'
	opLongBinGet     = 'j'
	opObj            = 'o'
	opBinPut         = 'q'
	opLongBinPut     = 'r'
	opSetItem        = 's'
	opTuple          = 't'
	opSetItems       = 'u'
	opEmptyDict      = '}'

	opProto           = 0x80
	opNewObj          = 0x81
	opTuple1          = 0x85
	opTuple2          = 0x86
	opTuple3          = 0x87
	opNewTrue         = 0x88
	opNewFalse        = 0x89
	opLong1           = 0x8a
	opLong4           = 0x8b
	opShortBinUnicode = 0x8c
	opBinUnicode8     = 0x8d
	opBinBytes8       = 0x8e
	opEmptySet        = 0x8f
	opAddItems        = 0x90
	opFrozenSet       = 0x91
	opNewObjEx        = 0x92
	opStackGlobal     = 0x93
	opMemoize         = 0x94
	opFrame           = 0x95
	opByteArray8      = 0x96
	opNextBuffer      = 0x97
	opReadOnlyBuffer  = 0x98
)

// operandWidth is the width of the number or length that follows an opcode.
var operandWidth = [256]int{
	opBinInt1: 1, opShortBinBytes: 1, opShortBinString: 1, opShortBinUnicode: 1, opBinGet: 1, opBinPut: 1, opProto: 1, opLong1: 1,
	opBinInt2:  2,
	opBinBytes: 4, opBinString: 4, opBinUnicode: 4, opLongBinGet: 4, opLongBinPut: 4, opLong4: 4,
	opBinBytes8: 8, opByteArray8: 8, opBinUnicode8: 8, opFrame: 8,
}

// maxText bounds names and decimal numbers, which cost more than their length.
// Python itself prints no more than 4300 digits.
const maxText = 4400

func (m *machine) step(op byte) {
	switch op {
	case opProto, opFrame, opReadOnlyBuffer:
		m.uint(operandWidth[op])
	case opMark:
		m.marks = append(m.marks, len(m.stack))
	case opPop:
		m.pop()
	case opPopMark:
		m.popMark()
	case opBinPut, opLongBinPut:
		m.memo[m.uint(operandWidth[op])] = m.top()
	case opMemoize:
		m.memo[uint64(len(m.memo))] = m.top()
	case opAppend:
		m.append(m.popSome(1))
	case opAppends, opAddItems:
		m.append(m.popMark())
	case opSetItem:
		m.setItems(m.popSome(2))
	case opSetItems:
		m.setItems(m.popMark())
	case opBuild:
		state := m.pop()
		if object, ok := m.top().(*Object); ok {
			object.State = state
		}
	default:
		value := m.value(op)
		if _, isObject := value.(*Object); isObject && op != opBinGet && op != opLongBinGet {
			m.objects++
		}
		m.push(value)
	}
}

func (m *machine) value(op byte) any {
	switch op {
	case opBinGet, opLongBinGet:
		value, found := m.memo[m.uint(operandWidth[op])]
		if !found {
			m.damaged("it refers to a value that it has not stored")
		}
		return value
	case opEmptyList, opEmptySet:
		return &List{}
	case opEmptyDict:
		return &Dict{}
	case opEmptyTuple:
		return Tuple(nil)
	case opTuple1, opTuple2, opTuple3:
		return Tuple(slices.Clone(m.popSome(int(op-opTuple1) + 1)))
	case opTuple, opFrozenSet:
		return Tuple(slices.Clone(m.popMark()))
	case opGlobal:
		return m.global(m.line(), m.line())
	case opStackGlobal:
		names := m.popSome(2)
		return m.global(names[0], names[1])
	case opReduce, opNewObj:
		return m.call(m.popSome(2))
	case opNewObjEx:
		operands := m.popSome(3)
		object := m.call(operands)
		if keywords, ok := operands[2].(*Dict); ok {
			object.Dict.Items = slices.Clip(keywords.Items)
		}
		return object
	case opNextBuffer:
		return &Persistent{}
	case opObj:
		if call := m.popMark(); len(call) > 0 {
			return &Object{Class: call[0], Args: slices.Clone(call[1:])}
		}
		m.damaged("an object has no class")
		return nil
	case opBinPersID:
		m.Persistent = append(m.Persistent, &Persistent{ID: m.pop()})
		return m.Persistent[len(m.Persistent)-1]
	}
	return m.scalar(op)
}

func (m *machine) scalar(op byte) any {
	switch op {
	case opNone:
	case opNewTrue, opNewFalse:
		return op == opNewTrue
	case opBinInt1, opBinInt2:
		return int64(m.uint(operandWidth[op]))
	case opBinInt:
		return int64(int32(m.uint(4)))
	case opLong1, opLong4:
		return twosComplement(m.bytes(m.uint(operandWidth[op])))
	case opInt, opLong:
		return m.decimal(m.line())
	case opBinFloat:
		return math.Float64frombits(bits.ReverseBytes64(m.uint(8)))
	case opShortBinUnicode, opBinUnicode, opBinUnicode8:
		return m.content(operandWidth[op], Blob{Text: true, UTF8: true})
	case opShortBinString, opBinString:
		return m.content(operandWidth[op], Blob{Text: true})
	case opShortBinBytes, opBinBytes, opBinBytes8, opByteArray8:
		return m.content(operandWidth[op], Blob{})
	default:
		m.damaged("Python's binary protocols do not write the opcode %#02x", op)
	}
	return nil
}

func twosComplement(littleEndian []byte) any {
	slices.Reverse(littleEndian)
	n := new(big.Int).SetBytes(littleEndian)
	if width := 8 * len(littleEndian); width > 0 && n.BitLen() == width {
		n.Sub(n, new(big.Int).Lsh(big.NewInt(1), uint(width)))
	}
	return integer(n)
}

func (m *machine) decimal(text string) any {
	if text == "00" || text == "01" {
		return text == "01"
	}
	if last := len(text) - 1; last >= 0 && text[last] == 'L' {
		text = text[:last]
	}
	if len(text) <= maxText {
		if n, ok := new(big.Int).SetString(text, 10); ok {
			return integer(n)
		}
	}
	m.damaged("%.20q is no integer", text)
	return nil
}

func integer(n *big.Int) any {
	if n.IsInt64() {
		return n.Int64()
	}
	return n
}

func (m *machine) global(module, name any) Global {
	moduleText, _ := module.(string)
	nameText, _ := name.(string)
	if moduleText == "" || nameText == "" || len(moduleText)+len(nameText) > maxText {
		m.damaged("a class has no proper name")
		return ""
	}
	return Global(moduleText + "." + nameText)
}

func (m *machine) call(operands []any) *Object {
	args, ok := operands[1].(Tuple)
	if !ok {
		m.damaged("the arguments of a call are no tuple")
	}
	return &Object{Class: operands[0], Args: args}
}

func (m *machine) append(items []any) {
	switch target := m.top().(type) {
	case *List:
		target.Items = append(target.Items, items...)
	case *Object:
		target.List.Items = append(target.List.Items, items...)
	default:
		m.damaged("it appends to what is no list")
	}
}

func (m *machine) setItems(items []any) {
	if len(items)%2 != 0 {
		m.damaged("a key has no value")
	}
	switch target := m.top().(type) {
	case *Dict:
		target.Items = append(target.Items, items...)
	case *Object:
		target.Dict.Items = append(target.Dict.Items, items...)
	default:
		m.damaged("it sets a key of what is no dict")
	}
}
