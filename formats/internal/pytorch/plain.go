package pytorch

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path"

	"ztfs/formats/internal/pytorch/pickle"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

const (
	pickleName = "pickle"
	// joblibHead is ample for what precedes the first array, such as a vocabulary.
	joblibHead = 16 << 20
)

// PickleFormat is the row in the table for what pickle.dump writes, and for the data.pkl of an unzipped checkpoint.
var PickleFormat = &model.Format{
	Name:       pickleName,
	Extensions: []string{".pkl", ".pickle", ".pdparams"},
	Detect:     func(head []byte, _ mmapio.Source) bool { return isPickle(head) },
	Read:       readPickle,
	Shards: func(in model.Input) []string {
		if in.Name == "data.pkl" {
			return []string{"constants.pkl"}
		}
		return nil
	},
}

func isPickle(head []byte) bool {
	return len(head) > 1 && head[0] == 0x80 && 2 <= head[1] && head[1] <= 5
}

func readPickle(in model.Input) (*model.Container, error) {
	main, err := pickle.Load(in.Source, 0)
	if err != nil {
		if head, _ := mmapio.Head(in.Source, joblibHead); bytes.Contains(head, []byte("joblib.numpy_pickle")) {
			return nil, errors.New("it is from joblib.dump, which puts arrays outside the pickle; load it with joblib and save it with pickle or numpy.savez")
		}
		return nil, err
	}
	checkpoints := []*checkpoint{archived("data", main)}
	checkpoints[0].file = in.Name
	checkpoints[0].leaveOutTail(in.Source, main.End)
	if len(main.Persistent) > 0 || in.Name == "data.pkl" {
		if checkpoints, err = loadUnzipped(in.Folder, checkpoints[0], main); err != nil {
			return nil, err
		}
	}
	return newWalker(in.Cache, checkpoints...).finish(pickleName)
}

// loadUnzipped finds the storages and constants of a checkpoint whose archive has been unpacked.
func loadUnzipped(folder model.Folder, c *checkpoint, main *pickle.Pickle) ([]*checkpoint, error) {
	var failure error
	optional := func(name string) mmapio.Source {
		src, err := folder.Open(name)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			failure = err
		}
		return src
	}
	var order []byte
	if src := optional("byteorder"); src != nil {
		order, failure = mmapio.Head(src, 8)
	}
	for _, name := range bookkeeping {
		if src := optional(name); src != nil && path.Base(name) == "version" {
			c.leaveOut(name, src, "it is bookkeeping of an unzipped checkpoint, which torch.load reads only once it is zipped again")
		}
	}
	checkpoints := []*checkpoint{c}
	failure = cmp.Or(failure, openStorages(folder, "data/", c, main, string(order) == "big"))
	if src := optional("constants.pkl"); src != nil && len(c.leftOut) > 0 {
		constants, err := pickle.Load(src, 0)
		if err != nil {
			return nil, fmt.Errorf("constants.pkl: %w", err)
		}
		if c := archived("constants", constants); c != nil {
			checkpoints, failure = append(checkpoints, c), cmp.Or(failure, openStorages(folder, "constants/", c, constants, string(order) == "big"))
		}
	}
	return checkpoints, failure
}

func openStorages(folder model.Folder, dir string, c *checkpoint, p *pickle.Pickle, bigEndian bool) error {
	for _, persistent := range p.Persistent {
		id, ok := parseStorageID(persistent)
		if !ok {
			c.leftOut = append(c.leftOut, model.Omission{Name: "a persistent id", Reason: "it stands for an object that the program kept outside the pickle"})
		} else if c.records[id.key] == nil {
			src, err := folder.Open(dir + id.key)
			if errors.Is(err, fs.ErrNotExist) {
				return fmt.Errorf("it is from an unzipped checkpoint, but its storage %.100q is missing; open the archive itself", dir+id.key)
			} else if err != nil {
				return err
			}
			c.records[id.key] = rawRecord(model.Input{Name: dir + id.key, Source: src}, 0, src.Size())
			c.records[id.key].bigEndian = bigEndian
		}
	}
	return nil
}
