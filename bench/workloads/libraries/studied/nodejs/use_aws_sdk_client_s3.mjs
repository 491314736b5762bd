// requires: @aws-sdk/client-s3@3.1199.0 @aws-sdk/s3-request-presigner@3.1184.0
import { GetObjectCommand, S3Client } from "@aws-sdk/client-s3";
import { getSignedUrl } from "@aws-sdk/s3-request-presigner";

const s3 = new S3Client({ endpoint: "http://127.0.0.1:9000", forcePathStyle: true });

export const handler = async () => {
  const command = new GetObjectCommand({ Bucket: "invoices", Key: "2024/42.pdf" });
  const url = new URL(await getSignedUrl(s3, command, { expiresIn: 300 }));
  // The signature changes with the time of signing.
  return { same: [url.pathname, url.searchParams.get("X-Amz-Expires")] };
};
