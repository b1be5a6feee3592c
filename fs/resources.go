package fs

import (
	"cmp"
	"context"
	"sync"

	"ztfs/formats/model"
	"ztfs/mmapio"
)

const (
	// defaultCacheSize bounds the decoded and fetched bytes that are kept in memory.
	defaultCacheSize = 512 << 20
	// ampleFetching keeps every connection to a distant server busy.
	ampleFetching = 128 << 20
)

// Resources are what any number of Readers share. They are safe for concurrent use.
type Resources struct {
	options Options
	cache   *mmapio.Cache
	// fetching is the part of the memory that is left to the network.
	fetching int64

	mu      sync.Mutex
	network *mmapio.Network // nil until some source is remote
}

// NewResources sets memory aside for fetching if o.Source is remote. It touches no file.
func NewResources(o Options) *Resources {
	r, size := &Resources{options: o}, cmp.Or(o.CacheSize, defaultCacheSize)
	if mmapio.IsRemote(o.Source) {
		r.fetching = max(size/4, min(size/2, ampleFetching))
	}
	r.cache = mmapio.NewCache(size-r.fetching, o.CacheDir)
	return r
}

// Cache holds decoded data.
func (r *Resources) Cache() *mmapio.Cache { return r.cache }

// Fetched returns how many bytes of remote files have come over the network.
func (r *Resources) Fetched() int64 {
	if network := r.usedNetwork(); network != nil {
		return network.Fetched()
	}
	return 0
}

// Close releases the cache and the network. Close the Readers first.
func (r *Resources) Close() error {
	if network := r.usedNetwork(); network != nil {
		network.Close()
	}
	return r.cache.Close()
}

func (r *Resources) usedNetwork() *mmapio.Network {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.network
}

func (r *Resources) connect() (_ *mmapio.Network, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if o := r.options; r.network == nil {
		r.network, err = mmapio.NewNetwork(mmapio.NetworkOptions{
			Memory: r.fetching, Disk: mmapio.DiskCache(o.CacheDir), DiskSize: o.DiskCacheSize,
			Notify: o.newNotices().Tell, Unversioned: o.checkUnversioned, TrustCopies: o.MountPoint != "",
		})
	}
	return r.network, err
}

func (o Options) checkUnversioned(address string) error {
	return o.Allowed.Check(model.Unversioned, "%s has neither an ETag nor a time, so ztfs would mix two versions "+
		"of it if it changed while being read; download it", address)
}

// location is where a source was found. It keeps the credentials that the source's address lacks.
type location struct {
	store mmapio.Store
	name  string
}

// locate finds a source as a user would type it.
func (r *Resources) locate(ctx context.Context, source string) (l location, err error) {
	if !mmapio.IsRemote(source) {
		l.store, l.name, err = mmapio.FindLocal(source)
		return l, err
	}
	network, err := r.connect()
	if err != nil {
		return l, err
	}
	l.store, l.name, err = network.FindStore(ctx, source)
	return l, err
}

func (l location) address() string { return l.store.Address(l.name) }

// pinned is the address to record, so that changes find their commit again after its branch has moved.
func (l location) pinned() string { return mmapio.Pinned(l.store, l.name) }
