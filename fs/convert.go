package fs

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"

	"ztfs/formats"
	"ztfs/formats/model"
	"ztfs/fs/internal/listing"
	"ztfs/fs/internal/ollama"
	"ztfs/fs/internal/pack"
	"ztfs/fs/internal/staging"
	"ztfs/fs/internal/unpacked"
)

// CheckSettings says why a new container cannot be written to dest with these settings, whatever it holds.
func CheckSettings(dest string, settings Settings) error {
	if !ollama.Is(dest) {
		_, err := pack.FormatFor(dest, settings)
		return err
	}
	if (settings != Settings{DType: settings.DType, Force: settings.Force}) {
		return errors.New("a model for Ollama is one GGUF, so give no flag that chooses a format, a codec or shards")
	}
	return nil
}

// Convert writes o.Source, after o.Steps, to o.Output.
func Convert(ctx context.Context, o Options, progress Progress) (*Report, error) {
	if o.Source == "" || o.Output == "" {
		return nil, errNoName
	}
	if len(o.Steps["imatrix"]) > 0 && len(o.Steps["dtype"]) == 0 && o.Settings.DType == "" {
		return nil, errors.New("--imatrix guides only --dtype and --types-from; " +
			"give a type, as with --dtype q4_k_m, or leave it out")
	}
	one := o
	one.Library = NoLibrary
	var several error
	if o.Library != AlwaysLibrary {
		report, err := convertModel(ctx, one, progress)
		if o.Library == NoLibrary || !errors.Is(err, formats.ErrSeveral) {
			return report, err
		}
		several = err
	}
	r, err := Open(ctx, o)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	if r.Library == nil { // It was the operand of a step that held several.
		return nil, several
	}
	return r.Library.convert(one, progress)
}

func convertModel(ctx context.Context, o Options, progress Progress) (*Report, error) {
	if ollama.Is(o.Output) {
		report, err := convertToOllama(ctx, o, progress)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", o.Output, err)
		}
		return report, nil
	}
	o.target, _ = pack.FormatFor(o.Output, o.Settings) // The pack reports a DEST of no format.
	if o.delivers() {
		return deliverModel(ctx, o, progress)
	}
	return packOnce(ctx, o, progress, func(*Editor) (Request, error) { return Request{}, nil })
}

// Extract writes the tree of o.Source as plain files into the folder o.Output.
func Extract(ctx context.Context, o Options, progress Progress) (*Report, error) {
	if err := checkLocal(o.Output); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(filepath.Dir(filepath.Clean(o.Output)), 0o777); err != nil {
		return nil, err
	}
	o.Output += "/"
	return packOnce(ctx, o, progress, func(e *Editor) (Request, error) {
		return Request{tree: true}, o.Allowed.CheckComplete(e.Container().Origin)
	})
}

// Assemble makes the container o.Output from the files in dir, which are laid out as [Extract] does.
func Assemble(ctx context.Context, dir string, o Options, progress Progress) (*Report, error) {
	return packOnce(ctx, o, progress, func(e *Editor) (Request, error) {
		changes, err := unpacked.Read(dir, e.Dest)
		return Request{changes: changes}, err
	})
}

// Commit packs the changes to o.Source that were left behind. The report is nil if there are none.
// With Force and no Output, it finishes an interrupted pack even if the model's files have changed since.
func Commit(ctx context.Context, o Options, request Request, progress Progress) (*Report, error) {
	if file, err := stagedFileOf(o.Source, nil); err == nil && o.Settings.Force && o.Output == "" && staging.Replacing(file) {
		pending, err := staging.Recovery{Log: o.Log, Force: true}.Recover(ctx, file)
		if pending == nil {
			return &Report{File: file, Finished: true}, err
		}
	}
	file, pending, err := FindLeftovers(ctx, o)
	if pending == nil {
		return nil, err
	}
	o.Source, o.Access, o.Leftovers = file, ReadWrite, Resume
	return packOnce(ctx, o, progress, func(*Editor) (Request, error) { return request, nil })
}

// Amend packs over o.Source the metadata and the files of the model that edit returns.
func Amend(
	ctx context.Context, o Options, request Request, progress Progress, edit func(*Reader) (*model.Model, error),
) (*Report, error) {
	o.Access, o.Leftovers, o.Allowed = ReadWrite, Refuse, request.Allowed
	return packOnce(ctx, o, progress, func(e *Editor) (Request, error) {
		if e.Refusal != nil {
			return request, fmt.Errorf("%w (`ztfs convert` makes a copy)", e.Refusal)
		}
		edited, err := edit(e.Reader)
		if err != nil {
			return request, fmt.Errorf("%s: %w", e.Source(), err)
		}
		request.changes = changesBetween(e.Container(), edited)
		return request, nil
	})
}

// changesBetween leaves out the tensors.
func changesBetween(old, edited *model.Model) (changes []listing.Change) {
	if !edited.Metadata.Equal(old.Metadata) {
		data, _ := listing.New(edited.WithTensors(nil)).Find(listing.MetadataFile)
		changes = append(changes, listing.Change{Path: listing.MetadataFile, Data: data})
	}
	for _, file := range edited.Files {
		if file.Data != old.File(file.Name) {
			changes = append(changes, listing.Change{Path: path.Join(listing.FilesDir, file.Name), Data: file.Data})
		}
	}
	for _, file := range old.Files {
		if edited.File(file.Name) == nil {
			changes = append(changes, listing.Change{Path: path.Join(listing.FilesDir, file.Name)})
		}
	}
	return changes
}

// packOnce opens an editor, packs what ask requests of it, and closes it.
func packOnce(ctx context.Context, o Options, progress Progress, ask func(*Editor) (Request, error)) (*Report, error) {
	e, err := Edit(ctx, o)
	if err != nil {
		return nil, err
	}
	request, err := ask(e)
	if err != nil {
		return nil, errors.Join(err, e.Close())
	}
	report, err := e.Pack(request, progress)
	return report, errors.Join(err, e.Close())
}
