# All that differs from a deployment to AWS is in this file.

terraform {
  required_providers {
    aws = { source = "hashicorp/aws" }
  }
}

variable "fcfaas" {
  description = "The daemon's URL."
  default     = "http://127.0.0.1:9001"
}

variable "sqs_port" {
  description = "The port of an SQS server on the daemon's host, such as moto."
  default     = 5000
}

provider "aws" {
  region                      = "eu-west-1"
  skip_credentials_validation = true
  skip_metadata_api_check     = true
  skip_requesting_account_id  = true

  endpoints {
    lambda    = var.fcfaas
    scheduler = var.fcfaas
    sfn       = var.fcfaas
    sqs       = "http://127.0.0.1:${var.sqs_port}"
  }
}

locals {
  role        = "arn:aws:iam::123456789012:role/orders"
  environment = { AWS_ENDPOINT_URL_SQS = "http://host.fcfaas.internal:${var.sqs_port}" }
  tags        = { "fcfaas:network" = "host:5432 host:${var.sqs_port}" }
}
