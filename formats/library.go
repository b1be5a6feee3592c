package formats

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"

	"ztfs/formats/internal/locate"
	"ztfs/formats/internal/safetensors"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// The limits of a library. A home folder or a whole disk reaches them soon.
const (
	maxLibraryDepth   = 16
	maxLibraryFolders = 20_000
)

// ErrSeveral marks the error of [Open] for a folder that is a [Library].
var ErrSeveral = locate.ErrSeveral

// Library is a folder of many models. It remembers nothing, so each call sees the folder as it is now.
// Its paths have slashes, and the top is ".".
type Library struct {
	Store mmapio.Store
	// Dir is the folder's name in Store.
	Dir string
}

// Member is one model of a library.
type Member struct {
	// Path is its place in the library.
	Path string
	// IsFolder says that Path is a folder in the source too, and not the name of a file.
	IsFolder bool
	// HasConfig says that it is no folder, but the other files of its folder belong to it.
	HasConfig bool

	chosen locate.Candidate
}

// LibraryFolder is one folder of a library.
type LibraryFolder struct {
	// Member is set if the whole folder is one model. The rest is then empty.
	Member  *Member
	Members []Member
	Folders []string
	// Files are named within the folder. They keep nothing open.
	Files []LibraryFile
	// IsPipeline says that diffusers loads the folder's subfolders as one pipeline.
	IsPipeline bool
}

// LibraryFile is a file of a library that is no model.
type LibraryFile struct {
	model.File
	// Version and ModTime are known only of a local file.
	Version string
	ModTime time.Time
}

// Copied returns what a copy of the folder has, and the names of what it leaves out: other forms of
// weights, and links that are not followed. It has no files if they come with a model.
func (f *LibraryFolder) Copied() (members []Member, files []LibraryFile, leftOut []string) {
	if len(f.Members) == 1 && f.Members[0].HasConfig {
		return f.Members, nil, nil
	}
	for _, m := range f.Members {
		if f.IsPipeline { // It is the pipeline again, as one file.
			leftOut = append(leftOut, path.Base(m.Path))
		} else {
			members = append(members, m)
		}
	}
	for _, file := range f.Files {
		if IsWeights(file.Name) || mmapio.Err(file.Data) != nil {
			leftOut = append(leftOut, file.Name)
		} else {
			files = append(files, file)
		}
	}
	return members, files, leftOut
}

// File returns the name in the store of the file by which m is opened.
func (m Member) File() string { return m.chosen.Name }

// WrittenName returns the name of the file that a model which is no folder has in a copy of
// its library. That is its own, if keeps holds for its format.
func (m Member) WrittenName(keeps func(*model.Format) bool) string {
	name := locate.WholeName(path.Base(m.Path))
	if format := table.ByExtension(name); format != nil && keeps(format) {
		return name
	}
	return strings.TrimSuffix(name, path.Ext(name)) + safetensors.Format.Extensions[0]
}

// IsWeights reports whether one of a library's other files holds weights, such as a second form of a model.
func IsWeights(name string) bool { return table.IsWeights(name) }

// Open opens one of the library's models.
func (l Library) Open(ctx context.Context, m Member, cache *mmapio.Cache) (*Opened, error) {
	f := locate.NewFinder(ctx, l.Store, table)
	defer f.Close()
	f.Shallow = !m.IsFolder
	dir := ""
	if m.IsFolder || m.HasConfig {
		dir = path.Dir(m.chosen.Name)
	}
	return openIn(f, dir, m.chosen, cache)
}

// Folder returns what the folder at dir holds.
func (l Library) Folder(ctx context.Context, dir string) (*LibraryFolder, error) {
	f := locate.NewFinder(ctx, l.Store, table)
	defer f.Close()
	if strings.Count(dir, "/") >= maxLibraryDepth {
		return nil, fmt.Errorf("it lies deeper than the limit of %d folders; name it to open it", maxLibraryDepth)
	}
	root, name := l.Dir, path.Join(l.Dir, dir)
	// Only a folder that the store lacks can be a name on the Hub, so most need no look at the top.
	if _, err := l.Store.Stat(ctx, name); dir == "." || errors.Is(err, fs.ErrNotExist) {
		if repositories := f.Repositories(l.Dir); len(repositories) > 0 {
			snapshot, rest, folders := findInCache(f, repositories, dir)
			if snapshot == "" {
				return &LibraryFolder{Folders: folders}, nil
			}
			root, name = snapshot, path.Join(snapshot, rest)
		}
	}
	survey, err := f.Survey(name, dir == ".")
	if err != nil {
		return nil, err
	}
	if survey.IsModel {
		return &LibraryFolder{Member: &Member{Path: dir, IsFolder: true, chosen: survey.Models[0]}}, nil
	}
	folder := &LibraryFolder{}
	for _, c := range survey.Models {
		at := path.Join(dir, path.Base(c.Name))
		folder.Members = append(folder.Members, Member{Path: at, HasConfig: survey.HasConfig, chosen: c})
	}
	for _, entry := range survey.Folders {
		folder.Folders = append(folder.Folders, entry.Name)
	}
	confine := mmapio.Confine(l.Store, root, path.Join(root, "file"))
	for _, entry := range survey.Files {
		file := path.Join(name, entry.Name)
		data, _ := mmapio.OpenLater(ctx, l.Store, file, entry) // A remote file has nothing to release.
		if err := errors.Join(entry.Err, confine(file)); err != nil {
			data = mmapio.Broken(entry.Size, err)
		}
		other := LibraryFile{File: model.File{Name: entry.Name, Data: data}}
		if info := entry.Info(); info != nil {
			other.Version, other.ModTime = fmt.Sprint(info.Size(), info.ModTime().UnixNano()), info.ModTime()
		}
		folder.Files = append(folder.Files, other)
		folder.IsPipeline = folder.IsPipeline || entry.Name == locate.PipelineIndex
	}
	return folder, nil
}

// findInCache returns the snapshot that dir lies in and the rest of dir, or else the folders in dir.
func findInCache(
	f *locate.Finder, repositories map[string]string, dir string,
) (snapshot, rest string, folders []string) {
	for name, repository := range repositories {
		if owner, _, hasOwner := strings.Cut(name, "/"); hasOwner && dir == "." {
			folders = append(folders, owner)
			continue
		}
		if path.Dir(name) != dir && !strings.HasPrefix(dir, name) {
			continue
		}
		for suffix, snapshot := range f.Snapshots(repository) {
			if rest, isWithin := strings.CutPrefix(dir+"/", name+suffix+"/"); isWithin {
				return snapshot, rest, nil
			}
			if path.Dir(name) == dir {
				folders = append(folders, path.Base(name)+suffix)
			}
		}
	}
	slices.Sort(folders)
	return "", "", slices.Compact(folders)
}

// Walk calls visit with each folder, or with the reason why it cannot be read. A folder comes before
// those within it. Walk stops at an error of visit, and past the limit of folders.
func (l Library) Walk(ctx context.Context, visit func(dir string, folder *LibraryFolder, err error) error) error {
	queue := []string{"."}
	for i := 0; i < len(queue); i++ {
		if len(queue) > maxLibraryFolders {
			return fmt.Errorf("its folders exceed the limit of %d; name one further down", maxLibraryFolders)
		}
		folder, cause := l.Folder(ctx, queue[i])
		if err := errors.Join(ctx.Err(), visit(queue[i], folder, cause)); err != nil {
			return err
		}
		if cause == nil {
			for _, name := range folder.Folders {
				queue = append(queue, path.Join(queue[i], name))
			}
		}
	}
	return nil
}
