package lambdafanout

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
)

func TestARefusalNamesTheFunctionAndTheCure(t *testing.T) {
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	for code, want := range map[string]string{
		"ResourceNotFoundException": "the Lambda function chunk does not exist",
		"AccessDeniedException":     "access to the Lambda function chunk is denied; allow lambda:InvokeFunction",
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("X-Amzn-ErrorType", code)
			http.Error(w, "{}", http.StatusBadRequest)
		}))
		defer server.Close()
		cfg := aws.Config{Region: "us-east-1", BaseEndpoint: &server.URL, Credentials: credentials.NewStaticCredentialsProvider("test", "test", "")}
		if _, err := New(cfg, "chunk").Invoke(t.Context(), []byte("{}")); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%s gives %v", code, err)
		}
	}
}
