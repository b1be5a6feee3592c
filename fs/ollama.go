package fs

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"ztfs/formats"
	"ztfs/formats/model"
	"ztfs/fs/internal/ollama"
	"ztfs/mmapio"
)

// ollamaFile is the name of the GGUF that is written for Ollama.
const ollamaFile = "model.gguf"

// convertToOllama writes a GGUF into the cache's folder and uploads that, since Ollama wants its digest first.
func convertToOllama(ctx context.Context, o Options, progress Progress) (*Report, error) {
	if o.delivers() {
		return nil, errors.New("--share and --resume are for folders and S3; leave them out")
	}
	dest := o.Output
	client, err := ollama.NewClient(dest)
	if err != nil {
		return nil, err
	}
	existing, err := client.Show(ctx)
	if err != nil {
		return nil, err
	}
	if existing != nil && !o.Settings.Force {
		return nil, errors.New("it exists; choose another name, or replace it with --force")
	}
	parent, err := mmapio.DiskCache(o.CacheDir).Dir()
	if err == nil {
		err = os.MkdirAll(parent, 0o700)
	}
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(parent, "ollama-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)

	o.Output = filepath.Join(dir, ollamaFile)
	layers := &model.Model{}
	report, err := packOnce(ctx, o, progress, func(e *Editor) (Request, error) {
		if !e.FromOllama() {
			return Request{}, nil
		}
		layers = e.Container() // They go through the API, and not into the GGUF.
		return Request{changes: changesBetween(layers, layers.WithoutFiles())}, nil
	})
	if err != nil {
		return nil, err
	}
	written, _ := filepath.Glob(filepath.Join(dir, "*.gguf")) // A projector may lie beside it.
	if err := client.Create(ctx, written, layers); err != nil {
		return nil, err
	}
	report.File, report.Written = dest, []string{dest}
	if created, err := client.Show(ctx); err == nil && created != nil && !created.HasTemplate() {
		report.Warnings = append(report.Warnings, fmt.Sprintf("Ollama has no chat template for %s, and so only "+
			"completes text; to chat, give it a TEMPLATE in a Modelfile", dest))
	}
	return report, nil
}

// FromOllama reports whether the model is from Ollama's store. Its files are then Ollama's own settings.
func (r *Reader) FromOllama() bool { return len(r.inputs) > 0 && ollama.Is(r.inputs[0].source) }

// openFromOllama opens the GGUF of a model in Ollama's store, with its other layers as files.
func (r *Reader) openFromOllama(source string) (m *formats.Opened, found location, err error) {
	stored, err := ollama.Find(source)
	if err != nil {
		return nil, found, err
	}
	found.store, found.name, err = mmapio.FindLocal(stored.Weights)
	if err != nil {
		return nil, found, err
	}
	m, err = formats.Open(r.ctx, found.store, found.name, r.cache)
	if err != nil {
		return nil, found, err
	}
	m.Files, m.Origin.LeftOut = stored.Files, append(m.Origin.LeftOut, stored.LeftOut...)
	return m, found, nil
}
