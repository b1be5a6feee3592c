package fs

import (
	"cmp"
	"fmt"
	"path"
	"strings"

	"ztfs/formats"
	"ztfs/formats/model"
	"ztfs/fs/internal/pack"
	"ztfs/internal/paths"
	"ztfs/internal/printable"
)

// libraryCopy writes a library in the source's layout.
type libraryCopy struct {
	*Library
	options  Options
	progress Progress
	folder   *pack.NewFolder
	report   Report
	leftOut  []string
}

// convert writes every model after the steps, and copies the other files. o.Output appears whole or not at all.
func (l *Library) convert(o Options, progress Progress) (*Report, error) {
	if o.delivers() || !strings.HasSuffix(o.Output, "/") {
		return nil, fmt.Errorf("%s holds several models; name one of them (`ztfs info` lists them), "+
			"or write all to a local folder, whose name ends in /, in one run", l.found.address())
	}
	dest, err := paths.Absolute(o.Output)
	if err != nil {
		return nil, err
	}
	if source := l.found.address(); paths.Within(paths.Real(source), paths.Real(dest)) {
		return nil, fmt.Errorf("%s lies within the library %s; write it elsewhere", dest, source)
	}
	c := &libraryCopy{Library: l, options: o, progress: progress, report: Report{File: dest, Written: []string{dest}}}
	c.folder, err = pack.BeginFolder(o.disk, dest)
	if err != nil {
		return nil, err
	}
	defer c.folder.Close()
	if err := l.folders.Walk(l.owner.ctx, c.copyFolder); err != nil {
		return nil, err
	}
	if c.report.Tensors == 0 {
		return nil, fmt.Errorf("%s holds no model", l.found.address())
	}
	if len(c.leftOut) > 0 {
		c.report.Warnings = append(c.report.Warnings, fmt.Sprintf(
			"left out %s: other forms of the weights, a trainer's state, or links that ztfs does not follow",
			printable.Some(c.leftOut)))
	}
	return &c.report, c.folder.Commit()
}

func (c *libraryCopy) copyFolder(dir string, folder *formats.LibraryFolder, cause error) error {
	if cause != nil {
		return fmt.Errorf("%s: %w", path.Join(c.found.address(), dir), cause)
	}
	if err := c.folder.Mkdir(dir); err != nil {
		return err
	}
	if folder.Member != nil {
		return c.copyModel(*folder.Member, dir+"/")
	}
	members, files, leftOut := folder.Copied()
	for _, m := range members {
		name := dir + "/"
		if !m.HasConfig {
			name += c.nameOf(m)
		}
		if err := c.copyModel(m, name); err != nil {
			return err
		}
	}
	hasSteps := len(c.options.Steps) > 0 || c.options.Settings.DType != ""
	for _, file := range files {
		if hasSteps && formats.IsTrainerState(file.Name) {
			leftOut = append(leftOut, file.Name)
			continue
		}
		if err := cmp.Or(c.owner.ctx.Err(), c.folder.Put(path.Join(dir, file.Name), file.Data)); err != nil {
			return fmt.Errorf("copying %s: %w", path.Join(dir, file.Name), err)
		}
		c.report.Bytes += file.Data.Size()
	}
	for _, name := range leftOut {
		c.leftOut = append(c.leftOut, path.Join(dir, name))
	}
	return nil
}

func (c *libraryCopy) nameOf(m formats.Member) string {
	name := m.WrittenName((*model.Format).Writable)
	if format, err := formats.ByName(c.options.Settings.Format); err == nil && len(format.Extensions) > 0 {
		return strings.TrimSuffix(name, path.Ext(name)) + format.Extensions[0]
	}
	return name
}

func (c *libraryCopy) copyModel(m formats.Member, name string) (err error) {
	o := c.options
	o.member, err = c.newMember(m)
	if err != nil {
		return err
	}
	o.Source, o.Output = o.member.location().address(), c.folder.Path+"/"+name
	report, err := packOnce(c.owner.ctx, o, c.progress, func(*Editor) (Request, error) { return Request{}, nil })
	if err != nil {
		return fmt.Errorf("%s: %w", m.Path, err)
	}
	c.report.Tensors, c.report.Bytes = c.report.Tensors+report.Tensors, c.report.Bytes+report.Bytes
	for _, warning := range report.Warnings {
		c.report.Warnings = append(c.report.Warnings, m.Path+": "+warning)
	}
	return nil
}
