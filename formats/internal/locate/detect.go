package locate

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"ztfs/formats/model"
	"ztfs/mmapio"
)

// Table lists formats in the order of detection.
type Table []*model.Format

// ByExtension returns the format that the name of a file claims, or nil.
func (t Table) ByExtension(name string) *model.Format {
	for _, format := range t {
		if slices.ContainsFunc(format.Extensions, func(extension string) bool { return hasSuffix(name, extension) }) {
			return format
		}
	}
	return nil
}

func hasSuffix(name, lowerCase string) bool {
	return strings.HasSuffix(strings.ToLower(name), lowerCase)
}

// Detect returns the format of src, or says what src is instead.
func (t Table) Detect(src mmapio.Source) (*model.Format, error) {
	head, err := mmapio.Head(src, model.HeadSize)
	if err != nil {
		return nil, err
	}
	if len(head) == 0 {
		return nil, failedDownload("the file is empty; download or copy it again")
	}
	for _, format := range t {
		if format.Detect(head, src) {
			return format, nil
		}
	}
	return nil, describeForeign(head, src)
}

// failedDownload is the error for a file that stands where a model should be.
type failedDownload string

func (e failedDownload) Error() string { return string(e) }

// IsFailedDownload reports whether [Table.Detect] found an empty file, a web page or the like.
func IsFailedDownload(err error) bool { return errors.As(err, new(failedDownload)) }

const (
	legacyGGML = "it is a legacy %s file, which predates GGUF; " +
		"convert it with llama.cpp's convert_llama_ggml_to_gguf.py"
	archive = "it is a %s archive, not a model; unpack it first"
)

var foreignMagics = []struct {
	offset               int
	magic, name, message string
}{
	{0, "lmgg", "GGML", legacyGGML},
	{0, "fmgg", "GGMF", legacyGGML},
	{0, "tjgg", "GGJT", legacyGGML},
	{0, "\x1f\x8b", "gzip", archive},
	{0, "\x28\xb5\x2f\xfd", "zstd", archive},
	{0, "\xfd7zXZ\x00", "xz", archive},
	{0, "BZh", "bzip2", archive},
	{0, "7z\xbc\xaf\x27\x1c", "7z", archive},
	{257, "ustar", "tar", archive},
}

var (
	markup    = regexp.MustCompile(`(?i)^<(!doctype|!--|\?xml|html|head|body|script|meta|title|h1|div|error)`)
	oldPickle = regexp.MustCompile(`(?s)^(?:[(\]}].*)?c(?:numpy|torch|collections|copy_reg)[\w.]*\n\w+\n`)
	errorBody = regexp.MustCompile(`(?i)^\{[^\x00]*"(errors?|message|detail)"\s*:`)
	errorText = regexp.MustCompile(
		`(?i)^[ -~]{0,200}(not found|unauthorized|forbidden|denied|restricted|invalid username)`)
)

func describeForeign(head []byte, src mmapio.Source) error {
	for _, f := range foreignMagics {
		if len(head) > f.offset && bytes.HasPrefix(head[f.offset:], []byte(f.magic)) {
			return fmt.Errorf(f.message, f.name)
		}
	}
	text := bytes.TrimSpace(model.ToUTF8(head))
	switch {
	case bytes.HasPrefix(head, []byte("PK\x03\x04")), bytes.HasPrefix(head, []byte("PK\x05\x06")):
		return describeZip(src)
	case bytes.HasPrefix(text, []byte("version https://git-lfs")):
		return failedDownload("it is a Git LFS pointer, not the model itself; run `git lfs pull`")
	case oldPickle.Match(head):
		return errors.New("it is a pickle of protocol 0 or 1, and ztfs reads 2 to 5; " +
			"if you trust it, load it in Python and dump it again")
	case markup.Match(text):
		return failedDownload("it is a web page (HTML or XML), not a model; " +
			"download the file itself, with a token if it needs one")
	case errorBody.Match(text), errorText.Match(text):
		return failedDownload(fmt.Sprintf("it is a server's error message, not a model: %.200q; "+
			"download it again", text))
	case bytes.HasPrefix(text, []byte("{")):
		return errors.New("it is JSON, but no index of shards; name the model's file or its folder")
	case src.Size() < 16:
		return fmt.Errorf("its %d bytes are too short for a model; "+
			"if it was cut off, download or copy it again", src.Size())
	case !slices.ContainsFunc(head, func(b byte) bool { return b != 0 }):
		return errors.New("it starts with nothing but zeros, as an incomplete download does; download or copy it again")
	}
	return fmt.Errorf("it is in no format that ztfs reads; it starts with %.16q", head)
}

// describeZip looks for the record that ends every zip file, before a comment of up to 64 KiB.
func describeZip(src mmapio.Source) error {
	length := min(src.Size(), 22+1<<16)
	tail, err := mmapio.ReadAll(mmapio.Slice(src, src.Size()-length, length))
	if err != nil {
		return err
	}
	if i := bytes.LastIndex(tail, []byte("PK\x05\x06")); i < 0 || len(tail)-i < 22 {
		return failedDownload(fmt.Sprintf(
			"it is a zip file that is cut off: its %d bytes end before its directory does; "+
				"download or copy it again", src.Size()))
	}
	return errors.New("it is a zip archive, but no tsar, PyTorch checkpoint or .npz; unpack it first")
}
