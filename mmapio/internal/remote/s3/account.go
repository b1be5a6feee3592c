package s3

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go/logging"
	"gopkg.in/ini.v1"

	"ztfs/mmapio/internal/errkind"
	"ztfs/mmapio/internal/remote"
)

// emptyPayload is the SHA-256 of no bytes.
const emptyPayload = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"

// signer signs a path as it is sent, as S3 alone wants it.
var signer = v4.NewSigner(func(o *v4.SignerOptions) { o.DisableURIPathEscaping = true })

// account is where a bucket is and who asks, as the AWS CLI would find them.
type account struct {
	client *s3.Client
	// options are the client's, and endpoint is the bucket's URL.
	options  s3.Options
	endpoint *url.URL
	tls      *tls.Config
	// anonymous says why there are no credentials. A public bucket needs none.
	anonymous error
}

// findAccount reads the settings. region, unless it is empty, is where the bucket is known to be.
func findAccount(ctx context.Context, bucket, region string, sender s3.HTTPClient) (*account, error) {
	settings, err := config.LoadDefaultConfig(ctx, config.WithLogger(logging.Nop{}))
	if err != nil {
		return nil, fmt.Errorf("the AWS settings cannot be read: %w", err)
	}
	a := &account{}
	if client, ok := settings.HTTPClient.(*awshttp.BuildableClient); ok {
		a.tls = &tls.Config{RootCAs: client.GetTransport().TLSClientConfig.RootCAs} // from AWS_CA_BUNDLE
	}
	if _, a.anonymous = settings.Credentials.Retrieve(ctx); a.anonymous != nil {
		settings.Credentials = aws.AnonymousCredentials{}
	}
	a.client = s3.NewFromConfig(settings, func(o *s3.Options) {
		o.Region = cmp.Or(region, o.Region, "us-east-1")
		if aws.ToString(o.BaseEndpoint) == "" {
			o.BaseEndpoint = nil
		}
		style := addressingStyle()
		o.UsePathStyle = style == "path" || o.BaseEndpoint != nil && style != "virtual"
		o.HTTPClient, o.Retryer = sender, aws.NopRetryer{} // The site tries again, for as long as the user allows.
		// Other stores refuse the checksums that the SDK sends by default.
		o.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired
		o.ContinueHeaderThresholdBytes = -1
	})
	a.options = a.client.Options()
	if a.endpoint, err = endpointOf(ctx, bucket, a.options); err != nil {
		return nil, fmt.Errorf("the bucket has no address (%s); write AWS_ENDPOINT_URL as https://HOST[:PORT], "+
			"and check AWS_REGION",
			remote.Redact(err.Error()))
	}
	return a, ctx.Err()
}

func endpointOf(ctx context.Context, bucket string, o s3.Options) (*url.URL, error) {
	endpoint, err := o.EndpointResolverV2.ResolveEndpoint(ctx, s3.EndpointParameters{
		Bucket: &bucket, Region: &o.Region, Endpoint: o.BaseEndpoint, ForcePathStyle: &o.UsePathStyle,
		UseFIPS:      new(o.EndpointOptions.UseFIPSEndpoint == aws.FIPSEndpointStateEnabled),
		UseDualStack: new(o.EndpointOptions.UseDualStackEndpoint == aws.DualStackEndpointStateEnabled),
	})
	return &endpoint.URI, err
}

// addressingStyle returns that setting of the profile, which the AWS CLI reads and the SDK does not.
func addressingStyle() string {
	path := cmp.Or(os.Getenv("AWS_CONFIG_FILE"), config.DefaultSharedConfigFilename())
	file, err := ini.LoadSources(ini.LoadOptions{AllowNestedValues: true, SkipUnrecognizableLines: true}, path)
	if err != nil {
		return "" // The SDK has read the file, if there is one.
	}
	profile := cmp.Or(os.Getenv("AWS_PROFILE"), os.Getenv("AWS_DEFAULT_PROFILE"), "default")
	nested := func(section string) []string { return file.Section(section).Key("s3").NestedValues() }
	for _, line := range slices.Concat(nested("profile "+profile), nested(profile)) {
		if key, value, _ := strings.Cut(line, "="); strings.TrimSpace(key) == "addressing_style" {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

// sign authorizes a request of the range reader.
func (a *account) sign(request *http.Request) error {
	if a.anonymous != nil || !remote.SameOrigin(request.URL, a.endpoint) {
		return nil
	}
	credentials, err := a.options.Credentials.Retrieve(request.Context())
	if err != nil {
		return errkind.Mark(errkind.ErrTemporary, fmt.Errorf("the AWS credentials cannot be renewed: %w", err))
	}
	// The signer rewrites the URL, which parallel requests share.
	request.URL = new(*request.URL)
	request.Header.Set("X-Amz-Content-Sha256", emptyPayload)
	return signer.SignHTTP(request.Context(), credentials, request, emptyPayload, "s3", a.options.Region, time.Now())
}
