package tree

import (
	"slices"
	"strings"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/formats/step"
	"ztfs/fs/internal/listing"
)

// localEdits lets a program read and edit one tensor after another without a snapshot of the whole model for
// each. That works while every change gives one tensor new data, and that tensor is no part of a scaled weight.
type localEdits struct {
	usable bool
	// stale holds the stems of the tensors that have changed, and have yet to get a snapshot of their own.
	stale     map[string]bool
	snapshots map[string]*snapshot
}

// note takes a file that has changed since the current snapshot.
func (e *localEdits) note(name string) {
	stem := listing.StemOf(name)
	if strings.Contains(name, "/") || name == listing.MetadataFile || !slices.Contains(filesOf(stem), name) {
		e.usable = false
	}
	if e.stale == nil {
		e.stale, e.snapshots = map[string]bool{}, map[string]*snapshot{}
	}
	e.stale[stem] = true
}

func filesOf(stem string) []string {
	return []string{stem + ".bin", stem + ".json", stem + listing.ArraySuffix}
}

// tensorWise reports whether the file at p is made from the tensor of the same name alone.
func (p viewPath) tensorWise(metadata model.Metadata) bool {
	for _, s := range p.steps {
		if !s.asPlainFloat() && (s.TensorWise == nil || !s.TensorWise(metadata)) {
			return false
		}
	}
	return p.fileView != exportDir
}

// asPlainFloat reports whether s is .as/T/ for a float type.
func (s viewStep) asPlainFloat() bool {
	if s.View != ".as" {
		return false
	}
	dtype, err := step.ParseTarget(s.arguments[0])
	return err == nil && dtype.Kind() == convert.KindFloat
}

// localSnapshot returns a snapshot that is true of the file at p, or nil if that takes a new one of the whole model.
func (t *Tree) localSnapshot(p viewPath) *snapshot {
	current, e := t.views.current, &t.views.edits
	if !e.usable || !p.tensorWise(current.root.chain.Model.Metadata) {
		return nil
	}
	for stem := range e.stale {
		s := t.snapshotOfTensor(stem)
		if s == nil {
			return nil
		}
		e.snapshots[stem] = s
	}
	clear(e.stale)
	if s := e.snapshots[listing.StemOf(p.name)]; s != nil {
		return s
	}
	return current
}

// snapshotOfTensor returns nil unless the files of stem are new data that makes sense without the model's other files.
func (t *Tree) snapshotOfTensor(stem string) *snapshot {
	changes, version := t.Area.ChangesAt(filesOf(stem)...)
	hasData := false
	for _, change := range changes {
		if change.Data == nil || change.Origin != "" && change.Origin != change.Path {
			return nil
		}
		hasData = hasData || change.Path != stem+".json"
	}
	if !hasData {
		return nil
	}
	var old []*model.Tensor
	if tensor := t.Base.Owner(stem + ".bin"); tensor != nil {
		old = append(old, tensor)
	}
	base := listing.New(model.Of(old...))
	base.Cache = t.Base.Cache
	edited, edit := base.Apply(changes)
	if len(edit.Problems) > 0 || len(edited.Tensors) != 1 || listing.Stem(edited.Tensors[0].Name) != stem {
		return nil
	}
	current := t.views.current
	edited.Metadata = current.root.chain.Model.Metadata
	s := newSnapshotOf(t.nextEdition(version), newStage(t.Source, t.Steps.Restart(edited), listing.New(edited)))
	before := current.root.files.Owner(stem + ".bin")
	if s.scaled(edited.Tensors[0]) || before != nil && current.scaled(before) {
		return nil
	}
	return s
}
