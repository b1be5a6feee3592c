package s3

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// Finding the address makes no request.
func TestTheAddressOfABucket(t *testing.T) {
	const virtual = "[profile p]\ns3 =\n  addressing_style = virtual\n"
	for _, c := range []struct{ bucket, endpoint, config, want string }{
		{"b-1", "", "[profile p]", "https://b-1.s3.eu-north-1.amazonaws.com"},
		{"b.1", "", "[profile p]", "https://s3.eu-north-1.amazonaws.com/b.1"},
		{"b-1", "http://store.test", "[profile p]", "http://store.test/b-1"},
		{"b-1", "http://store.test", virtual, "http://b-1.store.test"},
		{"b-1", "http://store.test", strings.ReplaceAll(virtual, "\n", "\r\n"), "http://b-1.store.test"},
	} {
		config := filepath.Join(t.TempDir(), "config")
		require.NoError(t, os.WriteFile(config, []byte(c.config), 0o600))
		credentials := filepath.Join(t.TempDir(), "credentials")
		require.NoError(t, os.WriteFile(credentials,
			[]byte("[p]\naws_access_key_id = a\naws_secret_access_key = b\n"), 0o600))
		for name, value := range map[string]string{
			"AWS_CONFIG_FILE": config, "AWS_SHARED_CREDENTIALS_FILE": credentials, "AWS_PROFILE": "p",
			"AWS_REGION":       "eu-north-1",
			"AWS_ENDPOINT_URL": c.endpoint, "AWS_ENDPOINT_URL_S3": "", "AWS_EC2_METADATA_DISABLED": "true",
		} {
			t.Setenv(name, value)
		}
		found, err := findAccount(t.Context(), c.bucket, "", nil)
		require.NoError(t, err)
		require.Equal(t, c.want, found.endpoint.String())
	}
}
