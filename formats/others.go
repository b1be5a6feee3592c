package formats

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"ztfs/formats/internal/gguf"
	"ztfs/formats/internal/numpy"
	"ztfs/formats/internal/onnx"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

const (
	// maxSubfolderEntries bounds the walk through a subfolder that is no part of a model, such as a virtual environment.
	maxSubfolderEntries = 10_000
	// maxRemoteListings bounds the requests that opening a remote folder takes.
	maxRemoteListings = 128
)

var (
	// copyFolder matches the subfolders in which repositories and trainers keep the weights again.
	copyFolder = regexp.MustCompile(`^(?i:onnx|original|openvino|coreml|gguf|tflite|metal|mlx|(b?fp?|float|int)\d+|checkpoint-\d+|global_step\d+)$`)
	onnxData   = regexp.MustCompile(`\.onnx[._]data(_\d+)?$`)

	errTooLarge = fmt.Errorf("it has more than %d files and folders", maxSubfolderEntries)
)

// The reasons for leaving a file out.
const (
	isCopy       = "another copy of the weights; name it to open it"
	isOtherModel = "no part of the model that was opened; name it to open it"
	isOtherIndex = "an index of shards that are missing, or are not those of the model that was opened"
	isOutside    = "outside the folder of the model that was opened"
	isTaken      = "the container has a file of the same name"
)

// others sorts the files of a folder, besides the model's own, into those shown and those left out.
type others struct {
	*folder
	chosen candidate
	// source is what the user named. top is the same, unless the model is in a cache's
	// snapshot below it. root, from top down to the model, is the folder that is shown.
	source, top, root string
	confine           func(name string) error
	taken             map[string]bool
	isPipeline        bool

	shown   []model.File
	leftOut []model.Omission
}

// addOtherFiles adds what lies around the model in the folder source.
func (m *Opened) addOtherFiles(source string, chosen candidate) error {
	o := &others{folder: m.siblings, chosen: chosen, source: source, taken: map[string]bool{}}
	for o.top = o.dir; ; o.top = path.Dir(o.top) {
		if o.root == "" && o.has(o.top, model.ConfigFile) {
			o.root = o.top
		}
		if o.top == source || o.top == path.Dir(o.top) || path.Base(path.Dir(o.top)) == "snapshots" {
			break
		}
	}
	if o.root == "" {
		o.root = o.top
	}
	o.confine, o.isPipeline = mmapio.Confine(o.store, o.top, chosen.name), o.has(o.root, "model_index.json")
	for _, file := range m.Files {
		first, _, _ := strings.Cut(file.Name, "/")
		o.taken[first] = true
	}
	if err := o.walk(o.top, nil); err != nil {
		return err
	}
	m.Dir, m.Files, m.Origin.LeftOut = o.store.Address(o.root), slices.Concat(m.Files, o.shown), slices.Concat(m.Origin.LeftOut, o.leftOut)
	return nil
}

func (o *others) has(dir, file string) bool {
	entries, _ := o.listFiles(dir) // It has been listed before.
	return slices.Contains(namesOf(entries), file)
}

// walk takes each entry out of budget, unless that is nil.
func (o *others) walk(dir string, budget *int) error {
	if _, isLocal := o.store.(mmapio.Local); !isLocal && budget != nil && len(o.lists) >= maxRemoteListings {
		return fmt.Errorf("ztfs lists at most %d folders of a remote source; name it to open it", maxRemoteListings)
	}
	entries, err := o.list(dir)
	if err != nil {
		return err
	}
	if budget != nil {
		if isTree(entries) {
			return errors.New("it is a mount or an extracted tree")
		}
		if *budget -= len(entries); *budget < 0 {
			return errTooLarge
		}
	}
	for _, entry := range entries {
		name := path.Join(dir, entry.Name)
		switch {
		case entry.Err != nil:
			o.leftOut = append(o.leftOut, model.Omission{Name: relative(o.top, name), Reason: entry.Err.Error()})
		case entry.IsDir:
			err = o.addFolder(name, budget)
		case !within(o.dir, name) || o.byName[relative(o.dir, name)] == nil:
			o.addFile(name, entry)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// addFolder adds all of a subfolder, or leaves all of it out.
func (o *others) addFolder(dir string, budget *int) (err error) {
	if within(dir, o.chosen.name) {
		return o.walk(dir, nil)
	}
	shown, leftOut, outermost := len(o.shown), len(o.leftOut), budget == nil
	if outermost {
		budget = new(maxSubfolderEntries)
	}
	if err = o.confine(dir); err == nil {
		err = o.walk(dir, budget)
	}
	if err == nil || isPassing(err) || errors.Is(err, errTooLarge) && !outermost {
		return err
	}
	o.shown, o.leftOut = o.shown[:shown], append(o.leftOut[:leftOut], model.Omission{Name: relative(o.top, dir) + "/", Reason: err.Error()})
	return nil
}

func (o *others) addFile(name string, entry mmapio.Entry) {
	data, release := mmapio.OpenLater(o.ctx, o.store, name, entry)
	o.releases = append(o.releases, release)
	if err := o.confine(name); err != nil {
		data = mmapio.Broken(entry.Size, err)
	}
	if reason := o.reasonToOmit(name); reason != "" {
		o.leftOut = append(o.leftOut, model.Omission{
			Name: relative(o.top, name), Size: entry.Size, Reason: reason, Data: data, Copy: reason == isCopy || reason == isOtherIndex,
		})
	} else {
		o.shown = append(o.shown, model.File{Name: relative(o.root, name), Data: data})
	}
}

// reasonToOmit returns "" for a file to show.
func (o *others) reasonToOmit(name string) string {
	c, dir := byName(name), path.Dir(name)
	first, _, _ := strings.Cut(relative(o.root, name), "/")
	switch {
	case !within(o.root, name):
		return isOutside
	case o.taken[first]:
		return isTaken
	case !model.ValidFileName(relative(o.root, name)):
		return "its name is too long, or lies too deep"
	case dir != o.source && onnxData.MatchString(name):
		return isCopy
	case dir == o.dir || dir == o.root:
		return o.reasonBesideModel(c)
	case slices.ContainsFunc(strings.Split(relative(o.root, dir), "/"), copyFolder.MatchString),
		c.format == onnx.Format, c.format == gguf.Format, o.isPipeline && c.format != nil:
		return isCopy
	}
	// Other subfolders may hold small models that this one needs, as 2_Dense/ does for sentence-transformers.
	return ""
}

func (o *others) reasonBesideModel(c candidate) string {
	isWeights := slices.Contains(weightsStems, c.stem()) || c.stem() == o.chosen.stem()
	if c.format == nil || c.fallback || c.isTrainerState() || c.format == numpy.Format && !isWeights {
		return ""
	}
	// An index or a loader's name needs no look inside.
	if c.format != onnx.Format && !strings.Contains(c.base(), "pytorch_model") {
		if c = o.confirm(c); c.format == nil || c.fallback {
			return ""
		}
	}
	switch {
	case strings.Contains(c.base(), ".index.") && isWeights:
		return isOtherIndex
	case isWeights, c.format == gguf.Format && o.chosen.format != gguf.Format,
		c.format == onnx.Format && (o.chosen.format != onnx.Format || strings.HasPrefix(c.stem(), o.chosen.stem()+"_")):
		return isCopy
	}
	return isOtherModel
}

// within reports whether name lies below dir.
func within(dir, name string) bool { return dir == "." || strings.HasPrefix(name, dir+"/") }
