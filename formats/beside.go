package formats

import (
	"errors"
	"io/fs"
	"path"

	"ztfs/formats/model"
	"ztfs/mmapio"
)

// readBeside is the Beside of a model that was named by its file.
func (f *folder) readBeside(name string) (mmapio.Source, error) {
	name = path.Join(f.dir, name)
	object, err := f.store.Open(f.ctx, name)
	if err != nil {
		// A server may deny what is not there, and a signed address is good for one file only.
		if _, isLocal := f.store.(mmapio.Local); !errors.Is(err, mmapio.ErrTemporary) && f.ctx.Err() == nil && !isLocal {
			err = fs.ErrNotExist
		}
		return nil, err
	}
	defer object.Close()
	if err := f.confine(name); err != nil {
		return nil, err
	}
	text, err := model.ReadText(path.Base(name), object)
	return mmapio.Bytes(text), err
}
