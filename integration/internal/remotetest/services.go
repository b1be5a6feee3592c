package remotetest

import (
	"encoding/json"
	"encoding/xml"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// The server's one repository and one bucket both hold its files.
const (
	Repository = "owner/model"
	Bucket     = "bucket"
)

// The secrets. Each starts with Secret, so that one search finds any.
const (
	Secret       = "S3CRET"
	Token        = Secret + "-hub-token"
	SecretKey    = Secret + "-aws-key"
	SessionToken = Secret + "-aws-session"
	AccessKey    = "AKIDEXAMPLE"
)

// pageLength makes all but the smallest listings take several pages.
const pageLength = 3

// Commit returns the name of the repository's commit after n calls of [Server.Put].
func Commit(n int) string { return fmt.Sprintf("%040d", n) }

// ExpireURLs makes the storage refuse all URLs that have been signed so far.
func (s *Server) ExpireURLs() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.epoch++
}

func (s *Server) signature() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return fmt.Sprintf("Signature=%s-signature-%d", Secret, s.epoch)
}

// Signed returns an address of a file on the storage, good until [Server.ExpireURLs].
func (s *Server) Signed(name string) string { return s.sign(-1, name) }

func (s *Server) sign(commit int, name string) string {
	return fmt.Sprintf("%s/%d/%s?%s", s.storage.URL, commit, (&url.URL{Path: name}).EscapedPath(), s.signature())
}

func (s *Server) serveSigned(w http.ResponseWriter, r *http.Request) {
	if r.URL.RawQuery != s.signature() {
		S3Error(w, http.StatusForbidden, "AccessDenied", "Request has expired: "+r.URL.RawQuery)
		return
	}
	commit, _ := strconv.Atoi(r.PathValue("commit"))
	files, _ := s.at(commit)
	s.serveFile(w, r, files)
}

// HubError refuses a request as the Hub does.
func HubError(w http.ResponseWriter, status int, code, message string) {
	w.Header().Set("X-Error-Code", code)
	w.Header().Set("X-Error-Message", message)
	w.WriteHeader(status)
}

// S3Error refuses a request as S3 does.
func S3Error(w http.ResponseWriter, status int, code, message string) {
	w.WriteHeader(status)
	fmt.Fprintf(w, "<Error><Code>%s</Code><Message>%s</Message></Error>", code, message)
}

// revision answers the request itself, and returns nil, if there is no such revision.
func (s *Server) revision(w http.ResponseWriter, r *http.Request) (tree, int) {
	commit, err := strconv.Atoi(r.PathValue("revision"))
	if r.PathValue("revision") == "main" {
		commit, err = -1, nil
	}
	files, commit := s.at(commit)
	if err != nil || files == nil {
		HubError(w, http.StatusNotFound, "RevisionNotFound", "Invalid rev id")
		return nil, 0
	}
	w.Header().Set("X-Repo-Commit", Commit(commit))
	return files, commit
}

// resolve serves JSON itself, as the Hub does small files, and leaves the rest to the storage.
func (s *Server) resolve(w http.ResponseWriter, r *http.Request) {
	files, commit := s.revision(w, r)
	name := r.PathValue("name")
	switch f, found := files[name]; {
	case files == nil:
	case !found:
		HubError(w, http.StatusNotFound, "EntryNotFound", "Entry not found")
	case strings.HasSuffix(name, ".json"):
		s.serveFile(w, r, files)
	default:
		w.Header().Set("X-Linked-Etag", `"`+f.hash+`"`)
		w.Header().Set("X-Linked-Size", strconv.Itoa(len(f.content)))
		http.Redirect(w, r, s.sign(commit, name), http.StatusFound)
	}
}

// page returns some of the paths directly under prefix, those of folders with a slash, and where any next page starts.
func (t tree) page(prefix, from string) (paths []string, next string) {
	children := map[string]bool{}
	for name := range t {
		if rest, under := strings.CutPrefix(name, prefix); under {
			children[prefix+strings.SplitAfter(rest, "/")[0]] = true
		}
	}
	start, _ := strconv.Atoi(from)
	if paths = slices.Sorted(maps.Keys(children))[start:]; len(paths) > pageLength {
		return paths[:pageLength], strconv.Itoa(start + pageLength)
	}
	return paths, ""
}

func (s *Server) listTree(w http.ResponseWriter, r *http.Request) {
	files, _ := s.revision(w, r)
	if files == nil {
		return
	}
	paths, next := files.page(strings.TrimPrefix(r.PathValue("name")+"/", "/"), r.FormValue("cursor"))
	if len(paths) == 0 {
		HubError(w, http.StatusNotFound, "EntryNotFound", "Entry not found")
		return
	} else if next != "" {
		w.Header().Set("Link", fmt.Sprintf(`<%s?cursor=%s>; rel="next"`, r.URL.EscapedPath(), next))
	}
	var items []map[string]any
	for _, path := range paths {
		item := map[string]any{"type": "directory", "path": strings.TrimSuffix(path, "/")}
		if f, isFile := files[path]; isFile {
			item["type"], item["size"], item["oid"] = "file", 134, "of the pointer"
			item["lfs"] = map[string]any{"size": len(f.content), "oid": f.hash}
		}
		items = append(items, item)
	}
	_ = json.NewEncoder(w).Encode(items) // The client may have gone.
}

// serveBucket checks only who signed a request. The tests with MinIO check the signature.
func (s *Server) serveBucket(w http.ResponseWriter, r *http.Request) {
	switch {
	case !strings.Contains(r.Header.Get("Authorization"), "Credential="+AccessKey+"/"):
		S3Error(w, http.StatusForbidden, "InvalidAccessKeyId", "The key does not exist")
	case r.PathValue("bucket") != Bucket:
		S3Error(w, http.StatusNotFound, "NoSuchBucket", "The bucket does not exist")
	case r.Method != http.MethodGet && r.Method != http.MethodHead, r.URL.Query().Has("uploads"):
		s.serveWrite(w, r)
	case r.PathValue("name") != "":
		s.serveFile(w, r, s.present())
	default:
		s.listBucket(w, r)
	}
}

func (s *Server) listBucket(w http.ResponseWriter, r *http.Request) {
	type item struct {
		Key, ETag, Prefix string `xml:",omitempty"`
		Size              int
	}
	type ListBucketResult struct {
		Contents, CommonPrefixes []item
		NextContinuationToken    string
	}
	files := s.present()
	paths, next := files.page(r.FormValue("prefix"), r.FormValue("continuation-token"))
	result := ListBucketResult{NextContinuationToken: next}
	for _, path := range paths {
		if f, isFile := files[path]; isFile {
			result.Contents = append(result.Contents, item{Key: path, ETag: `"` + f.hash + `"`, Size: len(f.content)})
		} else {
			result.CommonPrefixes = append(result.CommonPrefixes, item{Prefix: path})
		}
	}
	_ = xml.NewEncoder(w).Encode(result) // The client may have gone.
}
