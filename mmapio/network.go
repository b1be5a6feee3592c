package mmapio

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"ztfs/mmapio/internal/diskcache"
	"ztfs/mmapio/internal/remote"
	"ztfs/mmapio/internal/remote/hub"
	"ztfs/mmapio/internal/remote/s3"
	"ztfs/mmapio/internal/remote/web"
)

const (
	// defaultDiskCacheSize bounds the fetched bytes that are kept on disk.
	defaultDiskCacheSize = 20 << 30
	// minNetworkMemory keeps every connection busy with a request of a useful size.
	minNetworkMemory = 24 << 20

	defaultPatience  = 30 * time.Second
	patienceVariable = "ZTFS_NETWORK_TIMEOUT"
)

var scheme = regexp.MustCompile(`^([a-zA-Z][a-zA-Z0-9+]+)://`)

// IsRemote reports whether source is a URL rather than a path.
func IsRemote(source string) bool { return scheme.MatchString(source) }

// Redact returns text with the user, password and query taken out of every address in it.
func Redact(text string) string { return remote.Redact(text) }

// Unsigned returns what chooses the content of a source: all but a password and a signature. It is not fit to be shown.
func Unsigned(source string) string {
	if u, err := url.Parse(source); err == nil && strings.HasPrefix(u.Scheme, "http") {
		return remote.Unsigned(u)
	}
	return source
}

// NetworkOptions say what a [Network] may use.
type NetworkOptions struct {
	// Memory holds what is fetched ahead of its readers. 24 MiB are added to it.
	Memory int64
	Disk   DiskCache
	// DiskSize is 20 GiB if 0. If it is negative, nothing is kept.
	DiskSize int64
	// Notify, if set, is told of what does not stop a read, such as a full disk.
	Notify func(notice string)
	// Unversioned, if set, may refuse a file whose server cannot tell when it changes.
	Unversioned func(address string) error
	// TrustCopies spares the files in the Hub's local cache the
	// check of their digests, so that the kernel can serve them.
	TrustCopies bool
}

// Network finds remote stores, and fetches for them all.
type Network struct {
	client  *remote.Client
	options NetworkOptions
}

// NewNetwork makes no request and touches no file.
func NewNetwork(options NetworkOptions) (*Network, error) {
	config := remote.Config{Memory: minNetworkMemory + options.Memory, Patience: defaultPatience,
		Notify: options.Notify}
	if config.Notify == nil {
		config.Notify = func(string) {}
	}
	if text := os.Getenv(patienceVariable); text != "" {
		var err error
		if config.Patience, err = time.ParseDuration(text); err != nil || config.Patience <= 0 {
			return nil, fmt.Errorf("%s is %q; write a time such as 30s or 10m", patienceVariable, text)
		}
	}
	if dir, err := options.Disk.Dir(); err == nil && options.DiskSize >= 0 {
		config.Disk = diskcache.New(dir, cmp.Or(options.DiskSize, defaultDiskCacheSize))
		config.Disk.Modest = options.DiskSize == 0
	} else if options.DiskSize >= 0 {
		config.Notify(fmt.Sprintf("fetched data is not being kept: %v", err))
	}
	return &Network{remote.NewClient(config), options}, nil
}

// FindStore returns the store that holds a source that [IsRemote], and its name there.
// Each file of the store keeps the version in which it was first seen.
func (n *Network) FindStore(ctx context.Context, source string) (store Store, name string, err error) {
	prefix := scheme.FindString(source)
	kind := strings.ToLower(prefix)
	var backend remote.Backend
	switch source = kind + source[len(prefix):]; {
	case hub.Matches(source):
		backend, name, err = hub.Find(ctx, n.client, source)
	case kind == "http://" || kind == "https://":
		backend, name, err = web.Find(n.client, source)
	case kind == "s3://":
		backend, name, err = s3.Find(ctx, n.client, source)
	default:
		err = Mark(errors.ErrUnsupported, fmt.Errorf(
			"ztfs reads hf://, s3://, https:// and http://, but not %s; use a signed https:// address, "+
				"or download the file", kind))
	}
	if err != nil {
		return nil, "", err
	}
	return remoteFiles{remote.NewCatalog(backend), n.options}, name, nil
}

// Bucket is a prefix in S3 that takes new objects.
type Bucket = s3.Folder

// ErrEmptyPrefix is how a [Bucket] lists a folder in which there is nothing.
var ErrEmptyPrefix = s3.ErrEmptyPrefix

// FindBucket returns the prefix of an address that [IsRemote], and the rest of it. That is "." if it ends in a slash.
func (n *Network) FindBucket(ctx context.Context, dest string) (bucket *Bucket, name string, err error) {
	prefix := scheme.FindString(dest)
	if !strings.EqualFold(prefix, "s3://") {
		return nil, "", fmt.Errorf("ztfs writes to s3:// and to local files, but not to %s; write a local file, "+
			"then upload it", prefix)
	}
	return s3.Find(ctx, n.client, "s3://"+dest[len(prefix):])
}

// Fetched returns how many bytes of files have come over the network.
func (n *Network) Fetched() int64 { return n.client.Fetched() }

// Yield makes the disk cache leave need bytes free in dir, if it lies on that disk.
func (n *Network) Yield(dir string, need int64) {
	if n.client.Disk != nil {
		n.client.Disk.Yield(dir, need)
	}
}

// Close ends all requests. Reads fail from then on.
func (n *Network) Close() { n.client.Close() }

// DiskCache is the folder under which fetched bytes are kept for all of a user's
// processes. The empty one is $XDG_CACHE_HOME/ztfs, or ~/.cache/ztfs.
type DiskCache string

// CachedFile is what a [DiskCache] holds of one version of a remote file.
type CachedFile = diskcache.File

// Dir returns the folder, which need not exist.
func (c DiskCache) Dir() (string, error) {
	if c != "" {
		return filepath.Abs(string(c))
	}
	dir, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("there is no default folder for the cache (%w); name one with --cache-dir", err)
	}
	return filepath.Join(dir, "ztfs"), nil
}

// List returns the files by address.
func (c DiskCache) List() ([]CachedFile, error) {
	dir, err := c.Dir()
	if err != nil {
		return nil, err
	}
	return diskcache.New(dir, 0).List()
}

// Clear removes all that ztfs keeps in the folder, and nothing else. It does no harm to running mounts.
func (c DiskCache) Clear() error {
	dir, err := c.Dir()
	if err != nil {
		return err
	}
	return diskcache.New(dir, 0).Clear()
}
