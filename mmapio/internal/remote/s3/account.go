package s3

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/smithy-go/logging"

	"ztfs/mmapio/internal/errkind"
)

// emptyPayload is the SHA-256 of no bytes.
const emptyPayload = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"

var regionName = regexp.MustCompile(`^[a-z0-9-]+$`)

// account is where S3 is and who asks, as the AWS CLI would find them.
type account struct {
	custom      *url.URL // nil for AWS itself
	region      atomic.Pointer[string]
	tls         *tls.Config
	credentials aws.CredentialsProvider
	// anonymous says why there are no credentials. A public bucket needs none.
	anonymous error
	signer    *v4.Signer
}

func findAccount(ctx context.Context) (*account, error) {
	settings, err := config.LoadDefaultConfig(ctx, config.WithLogger(logging.Nop{}))
	if err != nil {
		return nil, fmt.Errorf("the AWS settings cannot be read: %w", err)
	}
	// S3 alone signs a path as it is sent, without escaping it again.
	a := &account{credentials: settings.Credentials, signer: v4.NewSigner(func(o *v4.SignerOptions) { o.DisableURIPathEscaping = true })}
	a.region.Store(new(cmp.Or(settings.Region, "us-east-1")))
	if client, ok := settings.HTTPClient.(*awshttp.BuildableClient); ok {
		a.tls = &tls.Config{RootCAs: client.GetTransport().TLSClientConfig.RootCAs} // from AWS_CA_BUNDLE
	}
	if endpoint := customEndpoint(ctx, settings); endpoint != "" {
		if a.custom, err = url.Parse(endpoint); err != nil || a.custom.Host == "" {
			return nil, errors.New("AWS_ENDPOINT_URL is no web address; write it as https://HOST[:PORT]")
		}
	}
	_, a.anonymous = a.credentials.Retrieve(ctx)
	return a, ctx.Err()
}

// customEndpoint prefers the environment to the profile, and within each an endpoint for S3 to one for all services.
func customEndpoint(ctx context.Context, settings aws.Config) string {
	if ignored, _, _ := config.GetIgnoreConfiguredEndpoints(ctx, settings.ConfigSources); ignored {
		return ""
	}
	for _, source := range settings.ConfigSources {
		var own, general string
		switch source := source.(type) {
		case config.EnvConfig:
			own, _, _ = source.GetServiceBaseEndpoint(ctx, "S3")
			general = source.BaseEndpoint
		case config.SharedConfig:
			own, _, _ = source.GetServiceBaseEndpoint(ctx, "S3")
			general = source.BaseEndpoint
		}
		if endpoint := cmp.Or(own, general); endpoint != "" {
			return endpoint
		}
	}
	return ""
}

func (a *account) endpoint() url.URL {
	if a.custom != nil {
		return *a.custom
	}
	region, domain := *a.region.Load(), "amazonaws.com"
	if strings.HasPrefix(region, "cn-") {
		domain += ".cn"
	}
	return url.URL{Scheme: "https", Host: "s3." + region + "." + domain}
}

func (a *account) sign(request *http.Request) error {
	if a.anonymous != nil {
		return nil
	}
	credentials, err := a.credentials.Retrieve(request.Context())
	if err != nil {
		return errkind.Mark(errkind.ErrTemporary, fmt.Errorf("the AWS credentials cannot be renewed: %w", err))
	}
	// The signer rewrites the URL, which parallel requests share.
	request.URL = new(*request.URL)
	request.Header.Set("X-Amz-Content-Sha256", emptyPayload)
	return a.signer.SignHTTP(request.Context(), credentials, request, emptyPayload, "s3", *a.region.Load(), time.Now())
}
