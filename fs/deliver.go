package fs

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"ztfs/formats"
	"ztfs/formats/model"
	"ztfs/fs/internal/deliver"
	"ztfs/fs/internal/disk"
	"ztfs/fs/internal/pack"
	"ztfs/internal/paths"
	"ztfs/internal/printable"
	"ztfs/mmapio"
)

// delivers reports whether a conversion writes its files one at a time, instead of all or nothing.
func (o Options) delivers() bool { return mmapio.IsRemote(o.Output) || o.Share != nil || o.Finish }

// deliverModel is [Convert] to S3, or for one of several runs.
func deliverModel(ctx context.Context, o Options, progress Progress) (_ *Report, err error) {
	// From store to store nothing needs the disk. A Hub file may be read twice, for its digest.
	if mmapio.IsRemote(o.Output) && !strings.HasPrefix(o.Source, "hf://") {
		o.DiskCacheSize = cmp.Or(o.DiskCacheSize, -1)
	}
	r, err := Open(ctx, o)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, r.Close()) }()

	job := pack.Job{
		Source: r.Model, Base: r.tree.Base, Inputs: r.localFiles(),
		Settings: o.Settings, Allowed: o.Allowed, Delivered: true,
	}
	to, err := r.findDestination(&job)
	if err != nil {
		return nil, err
	}
	plan, err := pack.Prepare(job)
	if err != nil {
		return nil, err
	}
	if network := r.usedNetwork(); network != nil && !mmapio.IsRemote(o.Output) {
		for dir, need := range plan.Expected() {
			network.Yield(dir, need)
		}
	}
	identity, err := r.identity(plan.Outputs()[0].Name)
	if err != nil {
		return nil, err
	}
	result, err := deliver.Job{
		To: to, Outputs: plan.Outputs(), Identity: identity, Folder: job.Folder != "",
		Reads: func(name string) bool { return r.reads(to.Address(name)) },
		Share: o.Share, Force: o.Settings.Force, Resume: o.Finish, Progress: progress,
	}.Run(ctx)
	if err != nil {
		return nil, err
	}
	return reportOf(plan, o, to, result), nil
}

// findDestination also tells the job what is written there.
func (r *Reader) findDestination(job *pack.Job) (to deliver.Destination, err error) {
	o := r.options
	dest, isFolder := o.Output, pack.NamesFolder(o.Output, o.Settings)
	if isFolder {
		job.Folder = "."
	}
	if mmapio.IsRemote(dest) {
		if isFolder && !strings.HasSuffix(dest, "/") {
			dest += "/"
		}
		network, err := r.connect()
		if err != nil {
			return nil, err
		}
		bucket, name, err := network.FindBucket(r.ctx, dest)
		if err != nil {
			return nil, err
		}
		if name == "." && !isFolder {
			return nil, fmt.Errorf("%s is a bucket; name a file in it, "+
				"or end the name with / to write a model's folder", dest)
		}
		job.Dest, to = bucket.Address(name), deliver.Bucket{Bucket: bucket, SpillDir: o.CacheDir}
	} else {
		if job.Dest, err = paths.Absolute(dest); err != nil {
			return nil, err
		}
		if _, err := os.Stat(filepath.Dir(job.Dest)); err != nil {
			return nil, fmt.Errorf("%s cannot be written: %w; make its folder first", job.Dest, err)
		}
		if err := (&Editor{Reader: r}).checkPendingAround(*job, o.recovery()); err != nil {
			return nil, err
		}
		folder := deliver.Folder{Disk: o.disk, Path: job.Dest}
		if !isFolder {
			folder.Path = filepath.Dir(job.Dest)
		}
		to = folder
	}
	source, written := strings.TrimSuffix(r.Model.Dir, "/")+"/", strings.TrimSuffix(job.Dest, "/")
	if (o.Share != nil || o.Finish) && r.Model.Folder && strings.HasPrefix(written, source) {
		return nil, fmt.Errorf("%s lies in the source's folder, "+
			"so a later run would take its shards for files of the source; "+
			"name a DEST outside it", job.Dest)
	}
	if len(r.Container().Tensors) == 0 && o.Settings.Force {
		return to, o.Allowed.Check(model.Empty, "%s would be replaced by a container without tensors", job.Dest)
	}
	return to, nil
}

// reads reports whether the file at address is one that the model is made from.
func (r *Reader) reads(address string) bool {
	for _, in := range r.inputs {
		isSame := func(file string) bool {
			return file == address || !mmapio.IsRemote(address) && paths.Same(file, address)
		}
		if isSame(in.Path) || slices.ContainsFunc(pathsOf(in.LocalFiles), isSame) {
			return true
		}
		// Remote shards have no paths, and lie beside the file that lists them.
		kind := func(file string) string { return path.Join(path.Dir(file), path.Ext(formats.WholeName(file))) }
		if len(in.Objects) > 1 && mmapio.IsRemote(address) && kind(in.Path) == kind(address) {
			return true
		}
		if in.Folder && slices.ContainsFunc(in.Files, func(file model.File) bool {
			return isSame(strings.TrimSuffix(in.Dir, "/") + "/" + file.Name)
		}) {
			return true
		}
	}
	return false
}

// identity returns a digest of all that decides the bytes of the weights: this program, its flags, and its inputs.
func (r *Reader) identity(entry string) (string, error) {
	digest := sha256.New()
	if err := copyProgram(digest); err != nil {
		return "", fmt.Errorf("ztfs cannot tell which build it is: %w", err)
	}
	settings := r.options.Settings
	settings.Force = false
	facts := []any{entry, settings, r.absoluteSteps()}
	for _, in := range r.inputs {
		facts = append(facts, in.found.pinned())
		if strings.HasPrefix(in.found.pinned(), "http") {
			facts = append(facts, mmapio.Unsigned(in.source))
		}
		for _, object := range in.Objects {
			if file, isLocal := object.(*mmapio.File); isLocal {
				facts = append(facts, disk.StampOf(file))
			} else {
				facts = append(facts, object.Size(), object.Version())
			}
		}
		for _, name := range settingsFiles {
			values, err := in.Settings(name)
			if errors.Is(err, mmapio.ErrTemporary) { // Any other failure is reported by the step that needs the file.
				return "", err
			}
			facts = append(facts, string(model.AppendJSON(nil, values)))
		}
	}
	err := json.NewEncoder(digest).Encode(facts)
	return fmt.Sprintf("%x", digest.Sum(nil)), err
}

// copyProgram reads the binary itself, since builds between two releases may share a version.
func copyProgram(w io.Writer) error {
	name, err := os.Executable()
	if err != nil {
		return err
	}
	program, err := os.Open(name)
	if err != nil {
		return err
	}
	defer program.Close()
	_, err = io.Copy(w, program)
	return err
}

func reportOf(plan *pack.Plan, o Options, to deliver.Destination, result deliver.Result) *Report {
	report := plan.Delivered()
	report.File, report.Written, report.Bytes = o.Output, []string{}, result.Bytes
	for _, name := range result.Written {
		report.Written = append(report.Written, to.Address(name))
	}
	report.Summary = fmt.Sprintf("files: %d written (%s), %d kept",
		len(result.Written), printable.Size(result.Bytes), len(result.Kept))
	if o.Share != nil {
		report.Summary += "; when all shares are done, finish the model with --resume"
	}
	if len(result.Aside) > 0 {
		report.Warnings = append(report.Warnings,
			fmt.Sprintf("a loader would apply these earlier files to the new model, "+
				"so they are kept in %s/: %s", to.Address(deliver.AsideDir), printable.Some(result.Aside)))
	}
	return report
}
