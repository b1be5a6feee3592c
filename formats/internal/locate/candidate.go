package locate

import (
	"path"
	"regexp"
	"slices"
	"strings"

	"ztfs/formats/internal/hdf5"
	"ztfs/formats/internal/mtx"
	"ztfs/formats/internal/pytorch"
	"ztfs/formats/internal/safetensors"
	"ztfs/formats/internal/torchsla/partitioned"
	"ztfs/formats/model"
)

// Candidate is a file that may be the model of its folder.
type Candidate struct {
	// Name is the file's name in the store.
	Name string
	// Shards is set if the file begins a numbered set that has no index.
	Shards []string
	// Joined is set if those are the files of ranks. It is the format that reads them together.
	Joined *model.Format

	format    *model.Format // nil if the file is no container or index
	isIndex   bool          // it stands for its whole folder
	isWrapped bool          // it is a piece of a container, or one that is compressed by bzip2
	complete  bool          // all of Shards are present
	confirmed bool
}

// indexNames are patterns for the lower-case names of files that stand for their whole folder.
var indexNames = map[*model.Format][]string{
	safetensors.Format:        {"*.safetensors.index.json", "*.safetensors.index.*.json"},
	pytorch.Format:            {"*.bin.index.json", "*.bin.index.*.json"},
	hdf5.Format:               {"*.weights.json", "*.h5.index.json"},
	pytorch.DistributedFormat: {".metadata", "__0.metadata"},
	partitioned.Format:        {"metadata.json"},
}

// trainerState matches what transformers, Accelerate, torchtune, DeepSpeed and verl save for resuming.
var trainerState = regexp.MustCompile(`^(training_args|optimizer|scheduler|scaler|sampler|rng_state|random_states|` +
	`dl_state_dict|custom_checkpoint|recipe_state)(_\d+)?\.(bin|pt|pth|pkl|safetensors|npz)$|` +
	`^trainer_state\.json$|_optim_states\.pt$|^(optim|extra_state)_world_size_\d+_rank_\d+\.pt$`)

// IsTrainerState reports whether a file is, by its name, a trainer's state and no weights.
func IsTrainerState(name string) bool { return trainerState.MatchString(path.Base(name)) }

func isIndexName(format *model.Format, name string) bool {
	return slices.ContainsFunc(indexNames[format], func(pattern string) bool {
		matched, _ := path.Match(pattern, strings.ToLower(path.Base(name)))
		return matched
	})
}

// byName goes by the name alone, so that a damaged model is refused with its cause rather than passed over.
func (t Table) byName(name string) Candidate {
	if i := slices.IndexFunc(t, func(format *model.Format) bool { return isIndexName(format, name) }); i >= 0 {
		return Candidate{Name: name, format: t[i], isIndex: true}
	}
	if piece, ok := t.parsePiece(name); ok && piece.isFirst() {
		return Candidate{Name: name, format: t.ByExtension(piece.whole), isWrapped: true}
	}
	if hasSuffix(name, ".mtx.bz2") { // It is no extension of the format, since it cannot be written.
		return Candidate{Name: name, format: mtx.Format, isWrapped: true}
	}
	return Candidate{Name: name, format: t.ByExtension(name)}
}

// candidatesIn goes by names alone.
func (f *Finder) candidatesIn(dir string) (found []Candidate) {
	for _, name := range f.fileNames(dir) {
		// Hidden files are scratch, or the "._" twins that macOS leaves.
		c := f.formats.byName(path.Join(dir, name))
		if c.format != nil && (name[0] != '.' || slices.Contains(indexNames[c.format], name)) {
			found = append(found, c)
		}
	}
	return f.formats.groupShards(groupRanks(found))
}

// confirm reports whether c is a container. It looks into a file of a format that ztfs only reads,
// since names such as x.bin say little.
func (f *Finder) confirm(c *Candidate) bool {
	if c.confirmed || c.format == nil || c.format.Writable() || isGeneralPurpose(c.format) && !c.isIndex {
		return c.format != nil
	}
	c.confirmed = true
	if found, _ := f.peek(c.Name); found == nil || isGeneralPurpose(found) {
		c.format = found
	}
	return c.format != nil
}

func (c Candidate) base() string { return path.Base(c.Name) }

// stem is the name without the number of a shard, and without any extension or variant.
func (c Candidate) stem() string {
	stem, _, _ := strings.Cut(WholeName(c.base()), ".")
	return stem
}

func (c Candidate) isTrainerState() bool { return IsTrainerState(c.Name) }

func (c Candidate) isAdapter() bool { return c.stem() == adapterStem }

// isLastResort reports whether c is the model of its folder only if no usual file of weights is there.
func (c Candidate) isLastResort() bool {
	return c.isWrapped || c.isTrainerState() || isGeneralPurpose(c.format)
}

// isGeneralPurpose reports whether programs also keep other things than weights in a format.
func isGeneralPurpose(format *model.Format) bool {
	return format == hdf5.Format || format == pytorch.PickleFormat || format == pytorch.DistributedFormat
}
