package s3

import (
	"context"
	"errors"

	"ztfs/mmapio/internal/errkind"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go/encoding/httpbinding"
)

// labelKey is the object's metadata that holds its label: x-amz-meta-ztfs.
const labelKey = "ztfs"

// Label returns what an object was uploaded with, or "" if another program wrote it.
func (f *Folder) Label(ctx context.Context, name string) (label string, err error) {
	err = f.call(ctx, func(client *s3.Client) error {
		out, err := client.HeadObject(ctx, &s3.HeadObjectInput{Bucket: &f.bucket, Key: new(f.key(name))})
		if err == nil {
			label = out.Metadata[labelKey]
		}
		return err
	})
	return label, err
}

// Remove deletes an object. It is no error if there is none.
func (f *Folder) Remove(ctx context.Context, name string) error {
	return errkind.UnlessMissing(f.call(ctx, func(client *s3.Client) error {
		_, err := client.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: &f.bucket, Key: new(f.key(name))})
		return err
	}))
}

// Move copies an object of up to 5 GB on the server, and then deletes it.
func (f *Folder) Move(ctx context.Context, from, to string) error {
	source := httpbinding.EscapePath(f.bucket+"/"+f.key(from), false)
	err := f.call(ctx, func(client *s3.Client) error {
		_, err := client.CopyObject(ctx, &s3.CopyObjectInput{Bucket: &f.bucket, Key: new(f.key(to)),
			CopySource: &source})
		return err
	})
	if err != nil {
		return err
	}
	return f.Remove(ctx, from)
}

// AbortUploads drops the unfinished uploads of an object, such as a killed process leaves.
func (f *Folder) AbortUploads(ctx context.Context, name string) error {
	key := f.key(name)
	var found *s3.ListMultipartUploadsOutput
	err := f.call(ctx, func(client *s3.Client) (err error) {
		found, err = client.ListMultipartUploads(ctx, &s3.ListMultipartUploadsInput{Bucket: &f.bucket, Prefix: &key})
		return err
	})
	if err != nil {
		return err
	}
	for _, upload := range found.Uploads {
		if aws.ToString(upload.Key) == key {
			err = errors.Join(err, f.abort(ctx, name, upload.UploadId))
		}
	}
	return err
}

func (f *Folder) abort(ctx context.Context, name string, id *string) error {
	return errkind.UnlessMissing(f.call(ctx, func(client *s3.Client) error {
		_, err := client.AbortMultipartUpload(ctx, &s3.AbortMultipartUploadInput{
			Bucket: &f.bucket, Key: new(f.key(name)), UploadId: id,
		})
		return err
	}))
}
