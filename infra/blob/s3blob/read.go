package s3blob

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/rowferry/rowferry/events"
	"github.com/rowferry/rowferry/infra/internal/awscall"
)

// Open is an events.Opener for the URLs that Put returns.
func (o *Overflow) Open(ctx context.Context, url string) (io.ReadCloser, error) {
	name, inside := strings.CutPrefix(url, "s3://"+o.bucket+"/"+o.prefix)
	if !inside {
		return nil, fmt.Errorf("%w, ROWFERRY_OVERFLOW", events.ErrOverflowOutside)
	}
	reply, err := o.client.GetObject(ctx, &s3.GetObjectInput{Bucket: &o.bucket, Key: new(o.prefix + name)})
	if awscall.Code(err) == "NoSuchKey" {
		return nil, fs.ErrNotExist
	} else if err != nil {
		return nil, awscall.Explain(err, fmt.Sprintf("S3 bucket %q", o.bucket), "s3:GetObject")
	}
	return reply.Body, nil
}
