package pytorch

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"slices"

	"ztfs/formats/internal/pytorch/pickle"
	"ztfs/formats/internal/zipfile"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// passedOver is a value that the walk did not go into, and why. No reason means that it needs no notice.
type passedOver struct {
	name   string
	value  any
	reason string
}

// noteUnshown names whatever in the checkpoint may hold tensors and has not been shown.
func (w *walker) noteUnshown() {
	seen := map[any]bool{}
	// A module comes before its buffers, whose reason is more exact.
	for _, passed := range slices.Backward(w.passed) {
		w.sweep(passed, seen)
	}
	w.sweep(passedOver{w.prefix, w.root, "it has no name of its own in the saved value; save it in a dict"}, seen)
	for _, key := range slices.Sorted(maps.Keys(w.records)) {
		w.leaveOutRecord("storage "+key, w.records[key], "no tensor uses it")
	}
	w.passed = nil
}

// sweep visits each value once, and needs no recursion, so that it can follow what the walk would refuse.
func (w *walker) sweep(start passedOver, seen map[any]bool) {
	for stack := []passedOver{start}; len(stack) > 0 && w.err == nil; {
		at := stack[len(stack)-1]
		stack = stack[:len(stack)-1]
		id := identity(at.value)
		switch v := at.value.(type) {
		case pickle.Tuple:
			if len(v) > 0 {
				id = &v[0]
			}
		case *pickle.Persistent, *pickle.Blob:
			id = v
		}
		if id != nil && seen[id] {
			continue
		}
		seen[id] = true
		if w.note(at) {
			continue
		}
		items, pairs := contents(at.value)
		for _, item := range items {
			if mayLead(item) {
				stack = append(stack, passedOver{at.name, item, at.reason})
			}
		}
		for i := 0; i+1 < len(pairs); i += 2 {
			const longestName = 200
			name := at.name
			if key, ok := pairs[i].(string); ok && len(name)+len(key) < longestName && mayLead(pairs[i+1]) {
				name = dotted(name, key)
			}
			stack = append(stack, passedOver{at.name, pairs[i], at.reason}, passedOver{name, pairs[i+1], at.reason})
		}
	}
}

// mayLead is false for the values that cannot lead to a tensor.
func mayLead(value any) bool {
	switch value.(type) {
	case nil, bool, int64, float64, string, pickle.Global:
		return false
	}
	return true
}

func contents(value any) (items, pairs []any) {
	switch v := value.(type) {
	case *pickle.Dict:
		return nil, v.Items
	case *pickle.Persistent:
		return []any{v.ID}, nil
	case *pickle.Object:
		return []any{v.Class, v.Args, v.State, &v.List}, v.Dict.Items
	}
	return sequence(value), nil
}

// note adds a notice if the value calls for one, and reports whether that settles all that it holds.
func (w *walker) note(at passedOver) bool {
	object, _ := at.value.(*pickle.Object)
	if w.settled[object] {
		return true
	}
	name := cmp.Or(at.name, "value")
	if id, ok := w.storage(at.value); ok {
		w.leaveOutRecord(name, w.records[id.key], at.reason)
		return true
	}
	if a, ok := parseArray(object); ok {
		if t := w.numpyArray(a); t != nil {
			w.leaveOut(name, t.Data(), at.reason)
			return true
		}
		content, hasBytes := w.bytesOf(a.content)
		if hasBytes {
			w.leaveOut(name, content, "it is a NumPy array of strings, dates, records or a rare kind of number; convert it with astype")
		}
		return hasBytes
	}
	content, ok := w.bytesOf(at.value)
	if _, isText := at.value.(string); !ok || isText {
		return false
	}
	if blob, _ := at.value.(*pickle.Blob); content.Size() > maxBytesValue {
		w.leaveOut(name, content, fmt.Sprintf("it exceeds the limit of %d bytes for a value", maxBytesValue))
	} else if (blob == nil || !blob.UTF8) && w.mayHoldTensors(content) {
		w.leaveOut(name, content, "it is bytes that may hold tensors, and ztfs does not look inside; save the tensors themselves")
	}
	return true
}

// mayHoldTensors goes by the size of bytes, or by how a zip file, a pickle or a .npy file starts.
func (w *walker) mayHoldTensors(content pickledBytes) bool {
	const shortest = 64
	if content.offset > 0 || content.Size() < shortest {
		return content.offset > 0
	}
	head, _ := content.head(8) // It is in memory.
	return isPickle(head) || zipfile.Detect(head) || bytes.HasPrefix(head, []byte("\x93NUMPY"))
}

func (w *walker) leaveOutRecord(name string, r *record, reason string) {
	if r != nil && !r.shown {
		r.shown = true
		w.leaveOut(name, r.data, reason)
	}
}

func (w *walker) leaveOut(name string, data mmapio.Source, reason string) {
	if reason != "" && data.Size() > 0 && w.spend(entryCost+len(name)) {
		w.Origin.LeftOut = append(w.Origin.LeftOut, model.Omission{Name: name, Size: data.Size(), Reason: reason, Data: data})
	}
}
