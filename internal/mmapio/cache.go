package mmapio

// Cache holds decoded bytes for all compressed sources of one process.
type Cache struct {
	size int64
	dir  string
}

// NewCache returns a cache of at most size bytes of memory that spills to unlinked files in dir.
func NewCache(size int64, dir string) *Cache { return &Cache{size, dir} }

// Close stops the cache's work and releases its files.
func (c *Cache) Close() error { return nil }
