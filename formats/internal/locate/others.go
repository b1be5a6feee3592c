package locate

import (
	"cmp"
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
	// maxSubfolderEntries bounds the walk through a subfolder such as a virtual environment.
	maxSubfolderEntries = 10_000
	// maxRemoteListings bounds the requests that opening a remote folder takes.
	maxRemoteListings = 128
)

var (
	// copyFolder matches the subfolders in which repositories and trainers keep the weights again.
	copyFolder = regexp.MustCompile(
		`^(?i:onnx|original|openvino|coreml|gguf|tflite|metal|mlx|(b?fp?|float|int)\d+|consolidated|sharded|` +
			`checkpoint-\d+|global_step\d+)$`)
	onnxData = regexp.MustCompile(`\.onnx[._]data(_\d+)?$`)

	// otherFramework matches the weights that transformers saves for TensorFlow, Flax and Rust.
	otherFramework = regexp.MustCompile(`^(tf_model\.h5|flax_model\.msgpack|rust_model\.ot)$`)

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

// Surroundings are the files of a folder besides the model's own.
type Surroundings struct {
	// Root is the folder that is shown: the nearest at or above the model that has a config.
	Root    string
	Shown   []model.File
	LeftOut []model.Omission
	// Releases are to be called once no file is being read.
	Releases []func() error
}

// others sorts the surroundings of one model into what is shown and what is left out.
type others struct {
	*Finder
	Surroundings
	chosen Candidate
	isOwn  func(name string) bool
	// source is what the user named. top is the same, unless the model is in a cache's
	// snapshot below it. dir is the model's own folder.
	source, top, dir string
	confine          func(name string) error
	taken            map[string]bool
	isPipeline       bool
}

// Around returns what lies around a model in the folder source. entry is the file that it was opened by,
// and inside are the files that its container holds. isOwn is given names relative to the folder of entry.
func (f *Finder) Around(
	source, entry string, format *model.Format, inside []model.File, isOwn func(name string) bool,
) (Surroundings, error) {
	o := &others{Finder: f, chosen: Candidate{Name: entry, format: format}, isOwn: isOwn, source: source}
	o.dir, o.taken = path.Dir(entry), map[string]bool{}
	for o.top = o.dir; ; o.top = path.Dir(o.top) {
		if o.Root == "" && (o.has(o.top, model.ConfigFile) || o.top == o.dir && o.chosen.isAdapter()) {
			o.Root = o.top
		}
		if o.top == source || o.top == path.Dir(o.top) || path.Base(path.Dir(o.top)) == "snapshots" {
			break
		}
	}
	o.Root = cmp.Or(o.Root, o.top)
	o.confine = mmapio.Confine(o.Store, o.top, entry)
	o.isPipeline = o.has(o.Root, PipelineIndex)
	for _, file := range inside {
		first, _, _ := strings.Cut(file.Name, "/")
		o.taken[first] = true
	}
	err := o.walk(o.top, nil)
	return o.Surroundings, cmp.Or(f.outage, err)
}

func (o *others) has(dir, file string) bool {
	_, found := slices.BinarySearch(o.fileNames(dir), file)
	return found
}

// isOfTrainer reports whether a file is one that a trainer saved above a named adapter, such as its tokenizer.
func (o *others) isOfTrainer(name string) bool {
	return o.chosen.isAdapter() && o.dir != o.top && path.Dir(name) == path.Dir(o.dir) &&
		o.formats.byName(name).format == nil && !o.has(o.dir, path.Base(name))
}

// walk takes each entry out of budget, unless that is nil.
func (o *others) walk(dir string, budget *int) error {
	if _, isLocal := o.Store.(mmapio.Local); !isLocal && budget != nil && len(o.lists) >= maxRemoteListings {
		return fmt.Errorf("ztfs lists at most %d folders of a remote source; name it to open it", maxRemoteListings)
	}
	entries, err := o.list(dir)
	if err != nil {
		return err
	}
	if budget != nil {
		if o.isTree(dir) {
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
			o.LeftOut = append(o.LeftOut, model.Omission{Name: relative(o.top, name), Reason: entry.Err.Error()})
		case entry.IsDir && o.Shallow:
		case entry.IsDir:
			err = o.addFolder(name, budget)
		case !Within(o.dir, name) || !o.isOwn(relative(o.dir, name)):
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
	if Within(dir, o.chosen.Name) {
		return o.walk(dir, nil)
	}
	shown, leftOut, outermost := len(o.Shown), len(o.LeftOut), budget == nil
	if outermost {
		budget = new(maxSubfolderEntries)
	}
	if err = o.confine(dir); err == nil {
		err = o.walk(dir, budget)
	}
	if err == nil || errors.Is(err, errTooLarge) && !outermost {
		return err
	}
	o.Shown = o.Shown[:shown]
	o.LeftOut = append(o.LeftOut[:leftOut], model.Omission{Name: relative(o.top, dir) + "/", Reason: err.Error()})
	return nil
}

func (o *others) addFile(name string, entry mmapio.Entry) {
	data, release := mmapio.OpenLater(o.ctx, o.Store, name, entry)
	o.Releases = append(o.Releases, release)
	if err := o.confine(name); err != nil {
		data = mmapio.Broken(entry.Size, err)
	}
	if o.isOfTrainer(name) {
		o.Shown = append(o.Shown, model.File{Name: path.Base(name), Data: data})
	} else if reason := o.reasonToOmit(name); reason != "" {
		o.LeftOut = append(o.LeftOut, model.Omission{
			Name: relative(o.top, name), Size: entry.Size, Reason: reason, Data: data,
			Copy: reason == isCopy || reason == isOtherIndex,
		})
	} else {
		o.Shown = append(o.Shown, model.File{Name: relative(o.Root, name), Data: data})
	}
}

// reasonToOmit returns "" for a file to show.
func (o *others) reasonToOmit(name string) string {
	c, dir := o.formats.byName(name), path.Dir(name)
	first, _, _ := strings.Cut(relative(o.Root, name), "/")
	switch {
	case !Within(o.Root, name):
		return isOutside
	case o.taken[first]:
		return isTaken
	case !model.ValidFileName(relative(o.Root, name)):
		return "its name is too long, or lies too deep"
	case dir != o.source && onnxData.MatchString(name):
		return isCopy
	case dir == o.dir || dir == o.Root:
		return o.reasonBesideModel(c)
	case slices.ContainsFunc(strings.Split(relative(o.Root, dir), "/"), copyFolder.MatchString),
		c.format == onnx.Format, c.format == gguf.Format, o.isPipeline && c.format != nil:
		return isCopy
	}
	// Other subfolders may hold small models that this one needs, as 2_Dense/ does for sentence-transformers.
	return ""
}

func (o *others) reasonBesideModel(c Candidate) string {
	isWeights := slices.Contains(weightsStems, c.stem()) && !o.chosen.isAdapter() || c.stem() == o.chosen.stem()
	if otherFramework.MatchString(WholeName(c.base())) {
		return isCopy
	}
	// Beside a whole model, it would have transformers look for an adapter that a copy of the folder lacks.
	if c.base() == AdapterConfig && slices.Contains(weightsStems, o.chosen.stem()) && o.has(o.Root, model.ConfigFile) {
		return "it belongs to an adapter, and the folder's whole model was opened; " +
			"give the folder to --lora to apply it"
	}
	if c.isProjector() && o.chosen.format == gguf.Format && !o.chosen.isProjector() {
		return ""
	}
	if c.format == nil || c.isLastResort() || c.format == numpy.Format && !isWeights {
		return ""
	}
	// An index or a loader's name needs no look inside.
	needsLook := c.format != onnx.Format && !strings.Contains(c.base(), "pytorch_model")
	if needsLook && (!o.confirm(&c) || c.isLastResort()) {
		return ""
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
