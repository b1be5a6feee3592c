package remotetest

import (
	"crypto/rand"
	"encoding/xml"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strings"
)

const labelHeader = "X-Amz-Meta-Ztfs"

// upload is a multipart upload that has been neither completed nor aborted.
type upload struct {
	name, label string
	parts       map[string][]byte // by their numbers
}

// Uploads returns how many multipart uploads are open.
func (s *Server) Uploads() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.uploads)
}

// Files returns what lies below prefix, by the rest of its name.
func (s *Server) Files(prefix string) map[string]string {
	files := map[string]string{}
	for name, f := range s.present() {
		if rest, below := strings.CutPrefix(name, prefix); below {
			files[rest] = string(f.content)
		}
	}
	return files
}

// serveWrite answers the calls of S3 that change a bucket, and those about uploads.
func (s *Server) serveWrite(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	name, query, label := r.PathValue("name"), r.URL.Query(), r.Header.Get(labelHeader)
	files := maps.Clone(s.commits[len(s.commits)-1])
	store := func(content []byte, label string) bool {
		if _, taken := files[name]; taken && r.Header.Get("If-None-Match") == "*" {
			S3Error(w, http.StatusPreconditionFailed, "PreconditionFailed", "")
			return false
		}
		f := newFile(content)
		f.label = label
		files[name] = f
		return true
	}
	id := query.Get("uploadId")
	switch u := s.uploads[id]; {
	case query.Has("uploads") && r.Method == http.MethodGet:
		fmt.Fprint(w, "<ListMultipartUploadsResult>")
		for id, u := range s.uploads {
			fmt.Fprintf(w, "<Upload><Key>%s</Key><UploadId>%s</UploadId></Upload>", u.name, id)
		}
		fmt.Fprint(w, "</ListMultipartUploadsResult>")
	case query.Has("uploads"):
		id = rand.Text()
		s.uploads[id] = &upload{name, label, map[string][]byte{}}
		fmt.Fprintf(w, "<InitiateMultipartUploadResult><UploadId>%s</UploadId></InitiateMultipartUploadResult>", id)
	case id != "" && u == nil:
		S3Error(w, http.StatusNotFound, "NoSuchUpload", "")
	case id != "" && r.Method == http.MethodPut:
		u.parts[query.Get("partNumber")] = body
		w.Header().Set("ETag", `"part"`)
	case id != "" && r.Method == http.MethodDelete:
		delete(s.uploads, id)
	case id != "":
		if store(u.join(body), u.label) {
			delete(s.uploads, id)
			fmt.Fprint(w, "<CompleteMultipartUploadResult></CompleteMultipartUploadResult>")
		}
	case r.Method == http.MethodDelete:
		delete(files, name)
	case r.Header.Get("X-Amz-Copy-Source") != "":
		source, _ := url.PathUnescape(strings.TrimPrefix(r.Header.Get("X-Amz-Copy-Source"), Bucket+"/"))
		files[name] = files[source]
		fmt.Fprint(w, "<CopyObjectResult></CopyObjectResult>")
	default:
		store(body, label)
	}
	s.commits[len(s.commits)-1] = files
}

// join returns the parts that a request to complete the upload names.
func (u *upload) join(request []byte) (content []byte) {
	var named struct{ Part []struct{ PartNumber string } }
	_ = xml.Unmarshal(request, &named) // A test finds that the content is wrong.
	for _, part := range named.Part {
		content = append(content, u.parts[part.PartNumber]...)
	}
	return content
}
