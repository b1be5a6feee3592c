package tree

import (
	"syscall"

	"ztfs/fs/internal/overlay"
)

// editable returns the path in the area that a change at name applies to.
func (t *Tree) editable(name string) (target string, staged bool, err error) {
	target, staged = t.Mirror(name)
	switch {
	case !staged && t.Access != ReadWrite, InView(name):
		err = syscall.EROFS
	case target == "." || target == stagingDir || InView(target):
		err = syscall.EPERM
	}
	return target, staged, err
}

// Create makes an empty file. In .staging/, it takes the place of the root's file of that name.
func (t *Tree) Create(name string) error {
	target, _, err := t.editable(name)
	if err == nil {
		_, err = t.Area.Create(target)
	}
	return err
}

// Mkdir makes a folder.
func (t *Tree) Mkdir(name string) error {
	target, _, err := t.editable(name)
	if err != nil {
		return err
	}
	return t.Area.Mkdir(target)
}

// Remove removes a file or an empty folder. In .staging/, it takes the change back.
func (t *Tree) Remove(name string) error {
	target, staged, err := t.editable(name)
	switch {
	case err != nil:
		return err
	case staged:
		return t.Area.Revert(target)
	}
	return t.Area.Remove(target)
}

// Rename moves a file. In .staging/, the root's own file comes back under the old name.
func (t *Tree) Rename(from, to string) error {
	source, fromStaging, err := t.editable(from)
	if err != nil {
		return err
	}
	dest, toStaging, err := t.editable(to)
	switch {
	case err != nil:
		return err
	case fromStaging != toStaging && source == dest:
		// These are two names of one file. On an error, mv would copy it onto itself and then remove it.
		if file, _ := t.Area.Lookup(source); file == nil {
			return syscall.EINVAL
		}
		return nil
	case fromStaging != toStaging:
		return syscall.EXDEV
	case fromStaging:
		return t.Area.Rename(source, dest, overlay.Restored)
	}
	return t.Area.Rename(source, dest, overlay.Empty)
}

// CheckWritable fails if another program has changes to the model. Otherwise it leaves no trace.
func (t *Tree) CheckWritable() error {
	if t.Access == ReadOnly || t.Contested == nil || t.Area.Version() > 0 || !t.Contested() {
		return nil
	}
	return t.Area.Claim()
}
