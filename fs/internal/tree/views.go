package tree

import (
	"cmp"
	"io/fs"
	"strings"
	"sync"

	"ztfs/formats/model"
	"ztfs/formats/step"
	"ztfs/fs/internal/listing"
	"ztfs/mmapio"
)

// The folders that lead to views.
const (
	asDir     = ".as"
	denseDir  = ".dense"
	sliceDir  = ".slice"
	rankDir   = ".rank"
	npyDir    = ".npy"
	exportDir = ".export"
)

func isView(path string) bool {
	switch first, _, _ := strings.Cut(path, "/"); first {
	case asDir, denseDir, sliceDir, rankDir, npyDir, exportDir:
		return true
	}
	return false
}

// stage is the container as seen after some views, and the folders that show it.
type stage struct {
	files *listing.Listing
	// forGGUF is the same chain of views, but leaving vectors wide: llama.cpp aborts on 16-bit norms.
	forGGUF func() *model.Container
	arrays  func() listing.Dir
	exports func() listing.Dir
}

func (t *Tree) newStage(files *listing.Listing, forGGUF func() *model.Container) *stage {
	s := &stage{files: files, forGGUF: sync.OnceValue(forGGUF)}
	s.arrays = sync.OnceValue(func() listing.Dir { return newArrays(files) })
	s.exports = sync.OnceValue(func() listing.Dir { return newExports(s, t.Cache) })
	return s
}

// step is one view, with its argument bound.
type boundStep func(c *model.Container, forGGUF bool) (*model.Container, error)

func (t *Tree) parseStep(dir, argument string) (boundStep, error) {
	switch dir {
	case denseDir:
		return func(c *model.Container, _ bool) (*model.Container, error) { return step.Dense(c, t.Cache), nil }, nil
	case sliceDir:
		spec, err := step.ParseSpec(argument)
		return func(c *model.Container, _ bool) (*model.Container, error) { return step.Slice(c, spec), nil }, err
	case rankDir:
		share, err := step.ParseShare(argument)
		return func(c *model.Container, _ bool) (*model.Container, error) { return step.Rank(c, share) }, err
	}
	dtype, err := step.ParseTarget(argument)
	var reported sync.Map
	warn := func(tensor string, _ int) {
		if _, again := reported.LoadOrStore(tensor, true); !again {
			t.Log.Printf("warning: finite values of %q are too large for %s, and read as infinities or NaN", tensor, dtype)
		}
	}
	return func(c *model.Container, forGGUF bool) (*model.Container, error) {
		return step.As(c, dtype, step.AsOptions{SpareVectors: forGGUF, OnOverflow: warn}), nil
	}, err
}

// choices is the folder between a view and its argument.
type choices []string

func (c choices) Find(string) (mmapio.Source, bool) { return nil, true }
func (c choices) List(string) []string              { return c }

// resolveView applies the views that path starts with, left to right. It returns
// the folder that they lead to, and the rest of the path.
func (t *Tree) resolveView(path string) (dir listing.Dir, rest string, version uint64, err error) {
	stages := t.stages()
	s := stages.root
	for rest = path; isView(rest); {
		var name, argument string
		name, rest, _ = strings.Cut(rest, "/")
		switch {
		case name == npyDir:
			return s.arrays(), cmp.Or(rest, "."), stages.version, nil
		case name == exportDir:
			return s.exports(), cmp.Or(rest, "."), stages.version, nil
		case name == asDir && rest == "":
			return choices(step.TargetNames()), ".", stages.version, nil
		case name != denseDir && rest == "":
			return choices(nil), ".", stages.version, nil
		case name != denseDir:
			argument, rest, _ = strings.Cut(rest, "/")
		}
		prefix := strings.TrimSuffix(path[:len(path)-len(rest)], "/")
		if s, err = stages.get(prefix, func() (*stage, error) { return t.advance(s, name, argument) }); err != nil {
			return nil, "", 0, &AbsentError{prefix, err}
		}
	}
	return s.files, cmp.Or(rest, "."), stages.version, nil
}

func (t *Tree) advance(from *stage, dir, argument string) (*stage, error) {
	apply, err := t.parseStep(dir, argument)
	if err != nil {
		return nil, err
	}
	c, err := apply(from.files.Container, false)
	if err != nil {
		return nil, err
	}
	return t.newStage(listing.New(c), func() *model.Container {
		wide, _ := apply(from.forGGUF(), true) // It differs from c only in dtypes, which no view fails on.
		return wide
	}), nil
}

func (t *Tree) lookupView(path string) (Node, error) {
	dir, rest, version, err := t.resolveView(path)
	if err != nil {
		return Node{}, err
	}
	data, exists := dir.Find(rest)
	if e, isExports := dir.(*exports); !exists && isExports {
		return Node{}, e.explain(path, rest)
	} else if !exists {
		return Node{}, fs.ErrNotExist
	}
	node := Node{tree: t, Key: Key{path: path}, Data: data, Volatile: t.Access != ReadOnly && rest != "."}
	if data != nil {
		node.Key.version = version + 1
	}
	return node, nil
}
