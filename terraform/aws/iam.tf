# A role for each function and each schedule.

locals {
  statements = { for key, f in local.functions : key => concat(
    [{
      Sid      = "Log"
      Effect   = "Allow"
      Action   = ["logs:CreateLogStream", "logs:PutLogEvents"]
      Resource = ["${aws_cloudwatch_log_group.this[key].arn}:*"]
      }, {
      Sid      = "ReadSecrets"
      Effect   = "Allow"
      Action   = ["secretsmanager:GetSecretValue"]
      Resource = local.secret_ids[f.trust]
      }, {
      Sid      = "KeepState"
      Effect   = "Allow"
      Action   = concat(["dynamodb:GetItem", "dynamodb:PutItem"], f.handler == "chunk" ? [] : ["dynamodb:DeleteItem"])
      Resource = [aws_dynamodb_table.state.arn]
      Condition = { "ForAllValues:StringLike" = {
        "dynamodb:LeadingKeys" = [local.pipeline_names[f.pipeline], "${local.pipeline_names[f.pipeline]}/*"]
      } }
    }],
    [for arn in local.stream_arns : {
      Sid      = "Publish"
      Effect   = "Allow"
      Action   = ["kinesis:DescribeStreamSummary", "kinesis:PutRecords"]
      Resource = [arn]
    }],
    [for bucket in aws_s3_bucket.overflow : {
      Sid      = "Overflow"
      Effect   = "Allow"
      Action   = ["s3:PutObject"]
      Resource = ["${bucket.arn}/${local.pipeline_names[f.pipeline]}/*"]
    }],
    [for _ in range(f.fans_out ? 1 : 0) : {
      Sid      = "CallWorkers"
      Effect   = "Allow"
      Action   = ["lambda:InvokeFunction"]
      Resource = ["${local.function_arn_prefix}${var.name}-${f.pipeline}-chunk"]
    }],
    [for _ in range(f.handler == "poll" ? 1 : 0) : {
      Sid      = "AskForNewTables"
      Effect   = "Allow"
      Action   = ["lambda:InvokeFunction"]
      Resource = ["${local.function_arn_prefix}${var.name}-${f.pipeline}-admin"]
    }],
    # Lambda needs these on every resource to join a VPC. The function's own code is denied them.
    [for _ in var.network[*] : {
      Sid      = "JoinTheVpc"
      Effect   = "Allow"
      Action   = local.interface_actions
      Resource = ["*"]
    }],
    [for _ in var.network[*] : {
      Sid       = "ButNotFromTheCode"
      Effect    = "Deny"
      Action    = local.interface_actions
      Resource  = ["*"]
      Condition = { ArnEquals = { "lambda:SourceFunctionArn" = ["${local.function_arn_prefix}${f.name}"] } }
    }],
  ) }

  interface_actions = [
    "ec2:CreateNetworkInterface", "ec2:DeleteNetworkInterface", "ec2:DescribeNetworkInterfaces", "ec2:DescribeSubnets",
    "ec2:AssignPrivateIpAddresses", "ec2:UnassignPrivateIpAddresses",
  ]
}

resource "aws_iam_role" "function" {
  for_each = local.functions

  # Roles belong to the whole account, and the same name may be deployed in two regions.
  name = "${each.value.name}-${local.region}"
  tags = var.tags
  assume_role_policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Action = "sts:AssumeRole", Principal = { Service = "lambda.amazonaws.com" } }]
  })
}

resource "aws_iam_role_policy" "function" {
  for_each = local.functions

  name   = "rowferry"
  role   = aws_iam_role.function[each.key].name
  policy = jsonencode({ Version = "2012-10-17", Statement = local.statements[each.key] })
}

resource "aws_iam_role_policy_attachment" "more" {
  for_each = { for pair in setproduct(keys(local.functions), range(length(var.policy_arns))) : "${pair[0]}-${pair[1]}" => { function = pair[0], index = pair[1] } }

  role       = aws_iam_role.function[each.value.function].name
  policy_arn = var.policy_arns[each.value.index]
}

resource "aws_iam_role_policy_attachment" "admin" {
  for_each = {
    for pair in setproduct(keys(local.functions), range(length(var.admin_policy_arns))) : "${pair[0]}-${pair[1]}" => { function = pair[0], index = pair[1] }
    if local.functions[pair[0]].trust == "admin"
  }

  role       = aws_iam_role.function[each.value.function].name
  policy_arn = var.admin_policy_arns[each.value.index]
}

resource "aws_iam_role" "scheduler" {
  for_each = var.pipelines

  name = "${var.name}-${each.key}-scheduler-${local.region}"
  tags = var.tags
  assume_role_policy = jsonencode({
    Version = "2012-10-17"
    Statement = [{
      Effect    = "Allow"
      Action    = "sts:AssumeRole"
      Principal = { Service = "scheduler.amazonaws.com" }
      Condition = { StringEquals = { "aws:SourceAccount" = local.account } }
    }]
  })
}

resource "aws_iam_role_policy" "scheduler" {
  for_each = var.pipelines

  name = "rowferry"
  role = aws_iam_role.scheduler[each.key].name
  policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Action = ["lambda:InvokeFunction"], Resource = [aws_lambda_function.this["${each.key}-poll"].arn] }]
  })
}
