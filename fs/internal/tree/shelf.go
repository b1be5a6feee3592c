package tree

import (
	"errors"
	"fmt"
	"hash/maphash"
	"slices"
	"sync"
	"time"

	"ztfs/formats"
	"ztfs/mmapio"
)

const (
	// maxIdle is how many models stay open although nobody uses them, for at most idleTime.
	maxIdle  = 8
	idleTime = 10 * time.Second
	// surveyTime is how long a look at a folder, or the failure to open a model, is trusted.
	surveyTime = time.Second
	// maxSurveys bounds the memory that those looks take.
	maxSurveys = 20_000
)

// Shelf opens the models of a library when they are entered, and closes them when they are idle.
type Shelf struct {
	Survey func(dir string) (*formats.LibraryFolder, error)
	Open   func(formats.Member) (OpenModel, error)

	mu      sync.Mutex
	surveys map[string]survey
	models  map[string]*shelved // by path
	idle    []*shelved          // the oldest first
}

// OpenModel is a model of a library while it is open.
type OpenModel struct {
	Tree *Tree
	// Version differs whenever the files that the model is made from do.
	Version string
	Close   func() error
}

type survey struct {
	folder *formats.LibraryFolder
	taken  time.Time
}

// shelved is a model that is open, or being opened. The shelf's lock guards users and timer.
type shelved struct {
	OpenModel
	path  string
	once  sync.Once
	err   error
	users int
	timer *time.Timer
}

// Folder is Survey, with a short memory.
func (s *Shelf) Folder(dir string) (*formats.LibraryFolder, error) {
	s.mu.Lock()
	known := s.surveys[dir]
	s.mu.Unlock()
	if time.Since(known.taken) < surveyTime {
		return known.folder, nil
	}
	folder, err := s.Survey(dir)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.surveys == nil || len(s.surveys) >= maxSurveys {
		s.surveys = map[string]survey{}
	}
	s.surveys[dir] = survey{folder, time.Now()}
	return folder, nil
}

// acquire returns an open model. If it succeeds, release must follow.
func (s *Shelf) acquire(member formats.Member) (*shelved, error) {
	s.mu.Lock()
	if s.models == nil {
		s.models = map[string]*shelved{}
	}
	m := s.models[member.Path]
	if m == nil {
		m = &shelved{path: member.Path}
		s.models[member.Path] = m
	}
	m.users++
	s.idle = slices.DeleteFunc(s.idle, func(other *shelved) bool { return other == m })
	s.mu.Unlock()

	m.once.Do(func() {
		m.OpenModel, m.err = s.Open(member)
		if m.err != nil { // A trainer may be about to finish it.
			time.AfterFunc(surveyTime, func() { s.forget(m) })
		}
	})
	return m, m.err
}

func (s *Shelf) forget(m *shelved) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.models, m.path)
}

func (s *Shelf) release(m *shelved) {
	s.mu.Lock()
	defer s.mu.Unlock()
	m.users--
	if m.users > 0 {
		return
	}
	s.idle = append(s.idle, m)
	if m.timer == nil {
		m.timer = time.AfterFunc(idleTime, func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.closeIfIdle(m)
		})
	}
	m.timer.Reset(idleTime)
	if len(s.idle) > maxIdle {
		s.closeIfIdle(s.idle[0])
	}
}

// closeIfIdle is called with the lock held.
func (s *Shelf) closeIfIdle(m *shelved) {
	if i := slices.Index(s.idle, m); i >= 0 {
		s.idle = slices.Delete(s.idle, i, i+1)
		delete(s.models, m.path)
		m.timer.Stop()
		_ = m.Close() // It was only read.
	}
}

// Close closes every model. No read may be in progress.
func (s *Shelf) Close() (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, m := range s.models {
		if m.Tree != nil {
			err = errors.Join(err, m.Close())
		}
	}
	s.models, s.idle = nil, nil
	return err
}

// lookup returns the file at a path of a model's tree, or nil for a folder. damage says why the model does not open.
func (s *Shelf) lookup(member formats.Member, name string) (file *shelvedFile, damage, err error) {
	m, damage := s.acquire(member)
	if damage != nil {
		return nil, damage, nil
	}
	defer s.release(m)
	node, err := m.Tree.Lookup(name)
	if err != nil || node.Data == nil {
		return nil, nil, err
	}
	attr := node.Attr()
	return &shelvedFile{
		size: attr.Size, modTime: attr.ModTime, version: m.Version, shelf: s, member: member, name: name,
	}, nil, nil
}

// shelvedFile is a file of a library. The kernel keeps it for long, so it holds its model only while it is open.
type shelvedFile struct {
	size    int64
	modTime time.Time
	version string
	// data is set if the file is no model's. Otherwise it is the file called name in the tree of member.
	data   mmapio.Source
	shelf  *Shelf
	member formats.Member
	name   string

	mu    sync.RWMutex
	opens int
	model *shelved
	node  Node
}

func (f *shelvedFile) number() uint64 { return maphash.String(numberSeed, f.version) }

func (f *shelvedFile) open() error {
	if f.data != nil {
		return mmapio.Err(f.data)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.opens > 0 {
		f.opens++
		return nil
	}
	m, err := f.shelf.acquire(f.member)
	if err != nil {
		return err
	}
	node, err := m.Tree.Lookup(f.name)
	if err == nil && m.Version != f.version {
		err = fmt.Errorf("%s: %w", f.member.Path, mmapio.ErrChanged)
	}
	if err == nil {
		err = node.Open(false)
	}
	if err != nil {
		f.shelf.release(m)
		return err
	}
	f.opens, f.model, f.node = 1, m, node
	return nil
}

func (f *shelvedFile) close() {
	if f.data != nil {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.opens--
	if f.opens == 0 {
		f.node.Close()
		f.shelf.release(f.model)
		f.model, f.node = nil, Node{}
	}
}

// content returns the bytes of an open file. It is nil for a closed one.
func (f *shelvedFile) content() mmapio.Source {
	if f.data != nil {
		return f.data
	}
	f.mu.RLock()
	defer f.mu.RUnlock()
	return f.node.Data
}

func (f *shelvedFile) Size() int64 { return f.size }

// ReadAt holds the file open, since a read that was interrupted goes on after its reader has closed it.
func (f *shelvedFile) ReadAt(p []byte, off int64) (int, error) {
	if err := f.open(); err != nil {
		return 0, err
	}
	defer f.close()
	return f.content().ReadAt(p, off)
}

func (f *shelvedFile) Locate(off int64) (mmapio.Extent, bool) { return mmapio.Locate(f.content(), off) }
