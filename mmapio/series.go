package mmapio

import "runtime"

// InSeries says that the streams among sources are likely to be read one after another, as an archive's
// members are. A stream decodes on one core, so while one is read, the other cores start on those after it.
// Call it before the first read.
func InSeries(sources []Source) {
	var previous *stream
	for _, src := range sources {
		if s, ok := src.(*cached); ok && s.stream != nil {
			if previous != nil {
				previous.successor = s.stream
			}
			previous = s.stream
		}
	}
}

// startSuccessors lets them fill at most an eighth of the cache.
func (s *stream) startSuccessors() {
	room, cores := s.source.cache.size/8, runtime.GOMAXPROCS(0)-1
	for next := s.successor; next != nil && room >= next.blockSize && cores > 0; next = next.successor {
		if untouched := next.passed == 0 && !next.busy && next.damage == nil; untouched {
			next.open, next.next = true, 0
			next.decodeThrough(int(min(room/next.blockSize, int64(next.source.count))) - 1)
		}
		if room -= next.source.size; next.busy {
			cores--
		}
	}
}
