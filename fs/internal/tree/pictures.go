package tree

import (
	"sync"

	"ztfs/fs/internal/heatmap"
	"ztfs/fs/internal/listing"
	"ztfs/mmapio"
)

const pictureSuffix = ".png"

// pictures is the .png/ folder. A tensor whose values ztfs cannot tell keeps its own files.
type pictures struct {
	files *listing.Listing
	cache *mmapio.Cache
	names func() []string
	drawn sync.Map // the source of each *model.Tensor that was looked up, by which the cache knows its picture
}

func newPictures(s *stage) listing.Dir {
	p := &pictures{files: s.files, cache: s.chain.Cache()}
	p.names = sync.OnceValue(func() (names []string) {
		for _, t := range p.files.Model.Tensors {
			if heatmap.Drawable(t, p.cache) {
				names = append(names, listing.Stem(t.Name)+pictureSuffix)
			} else {
				names = append(names, listing.FileNames(t)...)
			}
		}
		return names
	})
	return p
}

func (p *pictures) List(string) []string { return p.names() }

func (p *pictures) Find(path string) (mmapio.Source, bool) {
	if path == "." {
		return nil, true
	}
	t := p.files.Owner(path)
	switch {
	case t == nil:
		return nil, false
	case !heatmap.Drawable(t, p.cache):
		return p.files.Find(path)
	case path != listing.Stem(t.Name)+pictureSuffix:
		return nil, false
	}
	file, _ := p.drawn.LoadOrStore(t, heatmap.File(t, p.cache))
	return file.(mmapio.Source), true
}
